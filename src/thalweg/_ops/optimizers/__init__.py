"""The ops with which a stored training graph updates its variables."""
