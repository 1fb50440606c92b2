"""`tf.ragged`, and the overloads that let dense functions take ragged tensors."""
