"""Export to ONNX, and running on ONNX Runtime. This package alone needs the `onnx` extra."""
