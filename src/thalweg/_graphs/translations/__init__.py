"""The ops that TensorFlow's files hold in another form than Thalweg's graphs do."""
