"""Compiles a function ahead of time, into a static library and a C header."""
