"""ONNX operators as operations of our graph. Only this package imports `onnx`."""
