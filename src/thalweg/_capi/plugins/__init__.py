"""The host for TensorFlow's PluggableDevice libraries."""
