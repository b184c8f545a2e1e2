"""`trt-detector bench`: our pipelines beside the usual one and the hardware's limit."""
