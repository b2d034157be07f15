"""The TensorFlow release that the schemas and op signatures come from. Written by a script."""

TENSORFLOW = "2.21.0"
GRAPH_VERSION = 2474
MIN_PRODUCER = 0
