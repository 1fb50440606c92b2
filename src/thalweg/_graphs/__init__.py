"""TensorFlow's stored graphs: reading, writing, and running them in sessions."""
