"""Turns Darknet's .cfg and .weights files into an ONNX model that the DLA can take."""
