"""PyTorch's graphs as Thalweg's: the back end of `torch.compile`, and export."""
