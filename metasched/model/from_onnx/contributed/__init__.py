"""ONNX Runtime's own operators, which its quantizer and its optimizers write."""
