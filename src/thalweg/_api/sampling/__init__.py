"""`tf.random`, apart from the everyday uniform and normal numbers."""
