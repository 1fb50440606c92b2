"""SavedModels: objects, their functions and their variables, in a folder."""
