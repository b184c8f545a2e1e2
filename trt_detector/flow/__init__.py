"""Two frames to a field of motion, on the GPU or the CPU."""
