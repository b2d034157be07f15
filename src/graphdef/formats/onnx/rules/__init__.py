"""The ONNX form of each op that has one of its own. The others come here by way of their decompositions."""
