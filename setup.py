from glob import glob

from setuptools import find_packages, setup

PACKAGE = "trt_detector"

setup(
    name=PACKAGE,
    version="0.1.0",
    description="YOLO detection with TensorRT on the DLA or GPU, and optical flow, for ROS 2",
    license="Apache-2.0",
    maintainer="trt_detector maintainers",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={"": ["*.cu", "*.cuh", "*.txt", "*.xml", "*.yaml", "py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        (f"share/{PACKAGE}/launch", glob("launch/*.launch.py")),
        (f"share/{PACKAGE}/config", [*glob("config/*"), *glob(f"{PACKAGE}/nodes/*.xml")]),
    ],
    python_requires=">=3.8",
    install_requires=[
        # JetPack brings its own OpenCV, compiled against NumPy 1.
        'numpy<2; "tegra" in platform_release',
        'numpy; "tegra" not in platform_release',
        'opencv-python-headless; "tegra" not in platform_release',
        "onnx>=1.14",
        "onnxruntime>=1.15",
        "PyYAML",
    ],
    # colcon runs pytest for a package whose `test` extra names it.
    extras_require={
        "bags": ["rosbags"],
        "eval": ["pycocotools"],
        "test": ["pytest", "pytest-timeout"],
    },
    zip_safe=False,
    entry_points={
        "console_scripts": [
            "camera_node = trt_detector.nodes.main:camera_node",
            "detector_node = trt_detector.nodes.main:detector_node",
            "detector_and_flow = trt_detector.nodes.main:detector_and_flow",
            "flow_node = trt_detector.nodes.main:flow_node",
            "trt-detector = trt_detector.cli.main:main",
        ],
    },
)
