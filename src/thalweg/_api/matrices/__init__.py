"""`tf.linalg`, apart from the everyday products."""
