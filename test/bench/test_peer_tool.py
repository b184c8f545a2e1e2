import json
import runpy
from pathlib import Path

from support.tiny_models import patch_finder, save
from trt_detector import Detector
from trt_detector.detection import engine_backends

TOOL = Path(__file__).parents[2] / "tools/benchmark-ultralytics"


def test_ultralytics_gets_our_own_engine_behind_its_header(jetson, tmp_path, monkeypatch):
    jetson()
    write_engine = runpy.run_path(str(TOOL))["write_engine"]
    monkeypatch.setitem(write_engine.__globals__, "load_tensorrt", engine_backends.load_tensorrt)
    with Detector(save(patch_finder(), tmp_path), "gpu", batch=1) as ours:
        path = write_engine(ours, tmp_path)
    content = Path(path).read_bytes()
    about = json.loads(content[4 : 4 + int.from_bytes(content[:4], "little")])
    assert (about["task"], list(about["names"].values())) == ("detect", list(ours.labels))
    with Detector(path, "gpu") as again:
        assert again.labels == ours.labels
