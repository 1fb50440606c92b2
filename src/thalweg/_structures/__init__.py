"""Ragged and sparse tensors: objects made of dense tensors, which pass through graphs as those."""
