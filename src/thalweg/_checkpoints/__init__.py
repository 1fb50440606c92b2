"""Saving and restoring the state of objects."""
