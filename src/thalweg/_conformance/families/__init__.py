"""The cases. Each module is a family, whose `TABLE` maps names to rows."""
