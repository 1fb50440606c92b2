"""Complex numbers and 8-bit floats, in terms of the dtypes that devices know."""
