"""Lazy mode: eager ops are recorded, and run as one compiled graph when a value is read."""
