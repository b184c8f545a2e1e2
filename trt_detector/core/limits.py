"""The largest input that is accepted. docs/limits.md lists each of these, and a test checks it."""

MAX_FRAME_SIDE = 16384
MAX_FRAME_PIXELS = 64_000_000
MAX_FRAME_BYTES = 256 << 20

MAX_MODEL_BYTES = 1 << 30
MAX_INPUT_SIDE = 4096
MAX_FIXED_BATCH = 64  # The rewrite to batch 1 runs the whole batch on the CPU.
MAX_BATCH_PIXELS = 128_000_000
# A network's tensors grow with its input, so an ONNX graph is allowed the sum of these two.
MAX_LIVE_BYTES = 1 << 30
MAX_LIVE_BYTES_PER_PIXEL = 2 << 10
MAX_CANDIDATES = 2_000_000
MAX_VARYING_ROWS = 32768
MAX_CLASSES = 65536  # vision_msgs numbers them with a uint16.
MAX_METADATA_BYTES = 1 << 20

MAX_CFG_BYTES = 1 << 20
MAX_DARKNET_LAYERS = 2000
MAX_DARKNET_DIMENSION = 8192

MAX_TEXT_BYTES = 4 << 20
MAX_YAML_VALUES = 200_000
MAX_YAML_DEPTH = 32
