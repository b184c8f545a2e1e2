"""`calibration:=camera` below the node, on the TensorRT double."""

import contextlib
import itertools
import json
import queue
import stat
import threading
import time

import numpy as np
import pytest

from support.camera_views import BOXES, PICTURE, blind, view
from support.data import data_path
from support.int8_frames import write_pictures
from support.tiny_models import patch_finder, raw_patch_finder, save
from trt_detector import Detector
from trt_detector.cli.main import main
from trt_detector.core.detections import Detections
from trt_detector.core.errors import UsageError
from trt_detector.core.frame import Frame
from trt_detector.core.geometry.view import View
from trt_detector.detection.settings import DetectorSettings
from trt_detector.doctor.model import check_model
from trt_detector.engines.listing import read_engine_list
from trt_detector.media.samples import sample_frames
from trt_detector.media.stored_frames import frames_entry
from trt_detector.nodes.parameters.settings import DetectorNodeSettings
from trt_detector.pipeline.arrival import Arrival
from trt_detector.pipeline.int8 import gathering
from trt_detector.pipeline.int8.camera_calibration import CameraCalibration, is_building
from trt_detector.pipeline.int8.gathering import Gathering


def gathered(pictures, count=100):
    gathering = Gathering(["/eye"], count)
    for picture in pictures:
        gathering.add("/eye", Frame.from_array(picture), True)
    return gathering


def noisy(picture, sigma, count=12):
    noise = np.random.RandomState(0).normal(0, sigma, (count, *picture.shape))
    return (picture + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("pictures", "count", "obstacle"),
    [
        ([view(n) // 8 for n in range(5)], 0, "is too dark"),
        (noisy(np.full((240, 320, 3), 200), 10), 0, "is blank"),
        (noisy(view(0), 10), 1, "shows nothing new"),
        ([(view(0) * gain).astype(np.uint8) for gain in (1, 0.8, 0.5)], 1, "shows nothing new"),
        ([view(n % 3) for n in range(9)], 3, "shows nothing new"),
    ],
    ids=["dark", "covered", "still", "exposure", "loop"],
)
def test_dark_or_unchanging_frames_do_not_count(pictures, count, obstacle):
    result = gathered(pictures)
    assert (result.count, result.obstacles) == (count, f"/eye {obstacle}.")


def test_passers_by_before_a_fixed_camera_count():
    result = Gathering(["/eye"], 20)
    for frame in sample_frames(str(data_path("video/vtest.avi")), 795)[:200:5]:
        result.add("/eye", frame, True)
    assert result.is_complete


def test_it_waits_for_every_camera_and_for_objects():
    result = Gathering(["/left", "/right"], 4)
    for number in range(5):
        result.add("/left", Frame.from_array(view(number, False)), False)
    assert (result.count, result.obstacles) == (2, "/right gives no frames.")
    for number in range(2):
        result.add("/right", Frame.from_array(view(number, False)), False)
    assert (result.is_complete, result.obstacles[:22]) == (False, "Too few show an object")
    result.add("/right", Frame.from_array(view(9)), True)
    assert (result.is_complete, result.count) == (True, 4)


def test_it_names_a_camera_that_has_stopped(monkeypatch):
    result = gathered([view(0)])
    assert result.obstacles == ""
    monkeypatch.setattr(gathering, "_SILENCE", -1)
    assert result.obstacles == "/eye gives no frames."


def test_a_camera_whose_view_changes_begins_again():
    result, turned = Gathering(["/left", "/right"], 8), View(180)
    for number, topic in enumerate(["/left", "/left", "/left", "/right"]):
        result.add(topic, Frame.from_array(view(number)), True)
    result.add("/left", Frame.from_array(view(4)), True, turned, "turned")
    result.add("/left", Frame.from_array(view(5)), True, View(180, tiles_per_frame=1), "turned")
    assert (result.count, result.sizes) == (3, {"/left": ["turned"], "/right": ["256x128"]})


def test_of_large_frames_fewer_are_kept(monkeypatch):
    monkeypatch.setattr(gathering, "MOST_BYTES", 10_000)
    result = gathered(map(view, range(30)))
    sizes = list(map(len, result.jpegs()))
    assert result.is_complete
    assert sum(sizes[:-1]) < 10_000 <= sum(sizes)


class Run:
    """One start of a node, without the node."""

    found = Detections(np.array([[40.0, 10, 60, 30]]), np.ones(1), np.zeros(1, int))

    def __init__(self, model, topic="/eye", **settings):
        settings = {"calibration": "camera", "calibration_frames": 4, **settings}
        self.topic, self.swapped, self.clock = topic, queue.Queue(), itertools.count()
        self.settings = DetectorSettings(model=model, **settings)
        self.calibration = CameraCalibration(
            self.settings,
            [topic],
            lambda settings: Detector(**settings.values_for(DetectorSettings)),
            lambda _, detector: self.swapped.put(detector),
        )
        self.detector = self.calibration.open()

    def until(self, *stages, views=view):
        deadline = time.monotonic() + 60
        while (status := self.calibration.status()).values["calibration"] not in stages:
            assert time.monotonic() < deadline, status
            self.offer(views(next(self.clock)))
        return status

    def offer(self, picture):
        frame = Frame.from_array(picture)
        arrival = Arrival(lambda: frame, 0, "", next(self.clock))
        self.calibration.offer(self.topic, arrival, self.found, self.settings.view)
        time.sleep(0.005)

    def end(self, views=view):
        return self.until("done", "failed", views=views)


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, runs = save(raw_patch_finder(), tmp_path), []
    yield lambda model=model, **more: runs.append(Run(model, **more)) or runs[-1]
    for run in runs:
        run.calibration.close()
    while is_building():
        time.sleep(0.01)
    for run in runs:
        for detector in [run.detector, *run.swapped.queue]:
            detector.close()


@pytest.mark.parametrize(
    ("version", "device", "precision"), [("10.3.0", "dla:0", "fp16"), ("8.5.2.2", "gpu", "int8")]
)
def test_it_starts_in_fp16_and_the_next_start_finds_int8(jetson, start, version, device, precision):
    trt = jetson(version, dla_cores=device != "gpu")
    first = start(precision=precision)
    assert (first.detector.device, first.detector.settings.precision) == (device, "fp16")
    assert first.end().values == {"precision": "int8", "calibration": "done"}
    (int8,) = first.swapped.queue
    assert (int8.device, "INT8" in trt.builds[-1].config._flags) == (device, True)
    np.testing.assert_allclose(int8.detect(PICTURE).xyxy, BOXES, atol=0.5)

    trt.builds.clear()
    second = start(precision=precision)
    assert (second.detector.device, second.detector.settings.precision) == (device, "int8")
    assert (trt.builds, second.end().fault) == ([], None)
    assert start(topic="/other").calibration.status().values["calibration_frames"] == "0/4"


def test_another_model_takes_the_stored_frames_and_another_camera_does_not(jetson, start, tmp_path):
    jetson(dla_cores=0)
    start().end()
    other = start(save(patch_finder(), tmp_path, "other.onnx"))
    assert other.calibration.status().message == "The INT8 build waits for a frame from /eye."
    assert other.end(views=lambda _: PICTURE * 0).values["precision"] == "int8"

    def larger(number):
        return view(number).repeat(2, axis=0).repeat(2, axis=1)

    again = start()
    again.until("gathering", "building", views=larger)
    again.end(larger)
    assert again.swapped.qsize() == 1
    assert sample_frames(str(frames_entry(["/eye"]).path), 1)[0].size_wh == (512, 256)


def test_frames_are_stored_as_seen_and_gathered_again_for_another_view(jetson, start):
    jetson(dla_cores=0)
    start().end()

    def lying(number):
        return np.pad(np.rot90(view(number)), [(0, 0), (30, 0), (0, 0)])

    turned = start(rotation=90, roi="30,0,128,256")
    turned.until("gathering", "building", views=lying)
    assert turned.end(lying).values == {"precision": "int8", "calibration": "done"}
    assert turned.swapped.qsize() == 1
    assert sample_frames(str(frames_entry(["/eye"]).path), 1)[0].size_wh == (256, 128)
    assert start(rotation=180, roi="30,0,128,256").until("gathering", views=lambda _: lying(0))
    assert start(rotation=90, roi="30,0,128,256").detector.settings.precision == "int8"


def test_a_tile_counts_as_showing_only_the_objects_in_it(jetson, start, monkeypatch):
    jetson(dla_cores=0)
    shown = []
    monkeypatch.setattr(Gathering, "add", lambda self, topic, frame, has, *_: shown.append(has))
    run = start(tiles="3x1")
    while len(shown) < 4:
        run.offer(PICTURE)
    assert shown[:4] == [True, False, False, True]  # the three tiles, and the whole view


def test_a_rejected_engine_leaves_fp16_on_its_device_and_is_not_built_again(jetson, start):
    trt, run = jetson(), start()
    trt.distort = blind
    fault = run.end().fault
    assert (fault.name, "prune --kind frames" in fault.fix) == ("int8_failed", True)
    assert run.swapped.empty()
    assert {build.config.default_device_type.name for build in trt.builds} == {"DLA"}
    trt.builds.clear()
    again = start()
    assert (again.detector.device, again.end().fault, trt.builds) == ("dla:0", fault, [])
    np.testing.assert_allclose(again.detector.detect(PICTURE).xyxy, BOXES, atol=0.5)


def test_only_builds_that_the_process_did_not_survive_count_against_it(jetson, start, empty_cache):
    trt, run, left = jetson(dla_cores=0), start(), {}
    began, may_end = threading.Event(), threading.Event()

    def fail(config):
        left.update({path: path.read_bytes() for path in (empty_cache / "refusals").iterdir()})
        began.set()
        may_end.wait(60)
        raise MemoryError

    trt.during_build = fail
    run.until("building")
    assert began.wait(60)
    run.calibration.close()
    assert (len(left), list((empty_cache / "refusals").iterdir())) == (1, [])
    may_end.set()
    for _ in range(2):
        assert "MemoryError" in start().end().fault.cause
        for path, content in left.items():  # as a killed process would have left it
            path.write_bytes(content)
    assert "died 2 times" in start().end().fault.cause


def test_a_model_file_that_was_replaced_meanwhile_is_not_swapped_in(jetson, start, tmp_path):
    jetson(dla_cores=0)
    run = start()
    save(patch_finder(), tmp_path)
    assert "have changed since" in run.end().fault.cause
    assert run.swapped.empty()


def test_the_cpu_and_a_cache_that_cannot_be_written_are_named(jetson, start, empty_cache):
    jetson(dla_cores=0)
    assert "The CPU has no INT8" in start(device="cpu").calibration.status().fault.cause
    run = start()
    (empty_cache / "frames").touch()
    assert "TRT_DETECTOR_CACHE" in run.end().fault.fix


def test_the_cache_lists_and_prunes_the_frames(jetson, start, empty_cache, capsys):
    jetson(dla_cores=0)
    start().end()
    assert not (empty_cache / "frames").stat().st_mode & stat.S_IRWXO
    assert main(["cache", "list", "--json"]) == 0
    (entry,) = (e for e in json.loads(capsys.readouterr().out)["entries"] if e["kind"] == "frames")
    assert entry["about"] == {"pictures": 4, "sizes": {"/eye": ["256x128"]}}
    assert main(["detect", "model.onnx", entry["path"], "--device", "cpu", "--json"]) == 0
    assert capsys.readouterr().out.count('"red"') == 4
    assert main(["cache", "prune", "--kind", "frames"]) == 0
    assert start().calibration.status().values["calibration"] == "gathering"


def test_build_makes_the_engine_that_the_node_starts_with(jetson, start, capsys):
    trt, words = jetson(), ["build", "model.onnx", "--precision", "int8", "--calibration", "camera"]
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["engines"][0]["precision"] == "fp16"
    trt.builds.clear()
    assert (start(precision="int8").detector.device, trt.builds) == ("dla:0", [])
    with contextlib.ExitStack() as resources:
        settings = DetectorNodeSettings(model="model.onnx", precision="int8", calibration="camera")
        assert check_model(settings, resources)[0][1].message == "The one for dla:0 is built."
    assert main([*words, "-o", "a.engine"]) == 2
    with pytest.raises(UsageError, match="Only a running detector node"):
        Detector("model.onnx", "gpu", precision="int8", calibration="camera")


def test_a_folder_named_camera_is_meant_only_if_it_holds_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "camera").mkdir()
    (tmp_path / "camera/package.xml").touch()
    listing = tmp_path / "engines.yaml"
    listing.write_text("engines:\n- {model: m.onnx, calibration: camera}")
    assert DetectorSettings(calibration="camera").calibrates_on_camera
    assert read_engine_list(str(listing))[0]["calibration"] == "camera"
    write_pictures(tmp_path / "camera", [PICTURE])
    assert not DetectorSettings(calibration="camera").calibrates_on_camera
    assert read_engine_list(str(listing))[0]["calibration"] == str(tmp_path / "camera")
    assert len(sample_frames("camera", 5)) == 1
