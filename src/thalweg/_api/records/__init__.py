"""Files of records, and the examples and tensors that they hold."""
