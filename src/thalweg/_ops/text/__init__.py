"""Ops on strings, which run on the host. Movement, comparison and `+` come from the general ops."""
