"""`tf.function`, structured control flow and AutoGraph."""
