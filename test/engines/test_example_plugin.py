"""examples/plugin. TRT_DETECTOR_TEST_PLUGIN names a library that is already built."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

from support.nvidia import needs_tensorrt
from support.tiny_models import patch_finder, patch_scene, save
from trt_detector import Detector
from trt_detector.engines.plugins import load_plugins
from trt_detector.engines.tensorrt_api import load_tensorrt

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "plugin"

pytestmark = needs_tensorrt


def run(*command):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if load_tensorrt().is_rtx:
        pytest.skip("TensorRT-RTX does not load this plugin")
    if os.environ.get("TRT_DETECTOR_TEST_PLUGIN"):
        return os.environ["TRT_DETECTOR_TEST_PLUGIN"]
    if not (shutil.which("cmake") and shutil.which("nvcc")):
        pytest.skip("the plugin needs cmake and nvcc")
    folder = tmp_path_factory.mktemp("plugin")
    for arguments in (["-S", EXAMPLE, "-B", folder], ["--build", folder]):
        done = run("cmake", *arguments)
        if "TensorRT was not found" in done.stderr:
            pytest.skip("TensorRT's headers are not installed")
        assert done.returncode == 0, done.stdout + done.stderr
    return str(folder / "libadd_one.so")


def patch_finder_with_plugin():
    """It sees (x + 1) - 1, so it finds nothing unless the layer adds 1."""
    proto = patch_finder()
    graph = proto.graph
    for node in graph.node:
        node.input[:] = ["restored" if name == "images" else name for name in node.input]
    graph.initializer.append(numpy_helper.from_array(np.ones((1, 1, 1, 1), np.float32), "one"))
    graph.node.insert(0, helper.make_node("AddOne", ["images"], ["more"], "add", domain="example"))
    graph.node.insert(1, helper.make_node("Sub", ["more", "one"], ["restored"], "subtract"))
    proto.opset_import.append(helper.make_opsetid("example", 1))
    return proto


def test_loading_the_library_registers_the_layer(library):
    api = load_tensorrt()
    load_plugins(api, [library])
    registry = api.trt.get_plugin_registry()
    find = getattr(registry, "get_creator", None) or registry.get_plugin_creator
    creator = find("AddOne", "1", "")
    made = creator.create_plugin("layer", api.trt.PluginFieldCollection([]))
    loaded = creator.deserialize_plugin("layer", made.serialize())
    assert (loaded.plugin_type, loaded.plugin_version, loaded.num_outputs) == ("AddOne", "1", 1)


def test_the_layer_gives_x_plus_one(library, real_gpu):
    script = EXAMPLE / "check_add_one.py"
    done = run(sys.executable, script, library, "--cuda-binding", real_gpu.binding)
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "fp32: 1938 of 1938" in done.stdout
    assert "fp16: 1938 of 1938" in done.stdout


def test_a_detector_runs_a_model_with_the_layer(library, real_gpu, tmp_path):
    path = save(patch_finder_with_plugin(), tmp_path)
    picture, boxes = patch_scene()
    with Detector(path, "gpu", plugins=library, cuda_binding=real_gpu.binding) as detector:
        for _ in range(2):  # The second run is a CUDA graph, where the binding has them.
            found = detector.detect(picture)
            assert found.class_ids.tolist() == [0, 1]
            np.testing.assert_allclose(found.xyxy, boxes, atol=0.5)
