"""Ops for records, and for the protocol buffers that they hold."""
