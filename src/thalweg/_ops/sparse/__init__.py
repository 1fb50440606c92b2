"""The ops on sparse tensors, which take and return indices, values and a dense shape."""
