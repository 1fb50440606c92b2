"""Input pipelines: the part of `tf.data` that feeds Keras."""
