# The engines that `colcon build` and `trt-detector build` make. An entry takes the detector's
# parameters (docs/engines.md). A node finds an engine only if it has the same ones.
format: 1
engines:
  - model: yolov4-tiny
    device: auto
    precision: fp16
