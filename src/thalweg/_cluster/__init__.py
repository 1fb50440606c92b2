"""Tasks in other processes: calling them, coordinating with them, and running ops there."""
