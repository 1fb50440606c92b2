"""TensorFlow's C API, and the host for device plugins that are written against it."""
