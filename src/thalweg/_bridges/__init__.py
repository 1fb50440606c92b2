"""What makes Thalweg stand in for TensorFlow."""
