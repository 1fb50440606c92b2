"""`tf.summary`: logs for TensorBoard, written without its package."""
