"""Camera frames to pixels, on the CPU and on the GPU."""
