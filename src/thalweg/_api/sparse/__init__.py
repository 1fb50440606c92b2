"""`tf.sparse`, `tf.sets`, and the overloads that let dense functions take sparse tensors."""
