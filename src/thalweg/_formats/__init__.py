"""Files, and the layouts in which TensorFlow stores tensors, graphs and records."""
