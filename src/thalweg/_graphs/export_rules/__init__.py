"""How to save the ops whose form differs from TensorFlow's."""
