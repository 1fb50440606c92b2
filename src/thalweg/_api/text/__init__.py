"""Strings, and what mostly holds them: tables, crosses, decoders and printing."""
