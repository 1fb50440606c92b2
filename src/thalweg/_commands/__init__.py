"""The commands `inspect`, `predict`, `compile` and `launch`."""
