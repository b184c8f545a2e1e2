import sys

from trt_detector.cli.main import main

sys.exit(main())
