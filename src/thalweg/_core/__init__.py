"""Types, shapes, tensors, graphs, the op registry and the kernel IR."""
