"""`thalweg inspect` and `thalweg predict`."""
