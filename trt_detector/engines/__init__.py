"""Build, cache, load and run TensorRT engines."""
