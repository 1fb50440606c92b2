"""The release of TensorFlow that Thalweg follows, and its version of the graph format."""

TENSORFLOW_VERSION = "2.21.0"
GRAPH_VERSION = 2474
