"""What `bench` reports is checked here. How fast things are is not."""

import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from onnx import helper

from support.boxes import assert_agree
from support.camera_views import blind
from support.darknet_server import serving
from support.data import MODELS, model_path, street_frames
from support.int8_frames import write_pictures
from support.tiny_models import Builder, patch_finder, patch_scene, raw_patch_finder, save
from trt_detector import Detector
from trt_detector.bench.advice import best_result
from trt_detector.bench.meters import Memory, watts
from trt_detector.bench.plain import Plain
from trt_detector.bench.results import Case, Result
from trt_detector.bench.settings import BenchSettings
from trt_detector.bench.timing import Subject, compare
from trt_detector.cli import bench as command
from trt_detector.cli.main import main
from trt_detector.core.errors import TrtDetectorError, UsageError
from trt_detector.nodes.parameters.files import our_values

PACED = "ours, at the camera's rate"


@pytest.fixture
def bench(tmp_path, capsys):
    model, (picture, _) = save(raw_patch_finder(), tmp_path), patch_scene(2)
    frames = write_pictures(tmp_path / "frames", [picture] * 2)
    size = f"{picture.shape[1]}x{picture.shape[0]}"

    def run(*flags, status=0):
        words = ["bench", model, "--video", frames, "--sizes", size, "--json"]
        assert (
            main([*words, "--seconds", "0.02", "--rate", "50", "-o", str(tmp_path / "out"), *flags])
            == status
        )
        printed = capsys.readouterr()
        return json.loads(printed.out) if status == 0 else printed.err

    return run


@pytest.fixture
def board(jetson, emulated_gpu, monkeypatch):
    from trt_detector.bench import hardware
    from trt_detector.detection import devices
    from trt_detector.flow import estimator

    double = jetson()
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)  # Plots would double the time.
    monkeypatch.setattr(command, "usable_gpu", lambda binding: emulated_gpu)
    monkeypatch.setattr(estimator, "open_gpu", lambda binding: emulated_gpu)
    monkeypatch.setattr(hardware, "load_tensorrt", devices.load_tensorrt)
    return double


def test_it_writes_a_table_json_and_a_plot(bench, tmp_path):
    pytest.importorskip("matplotlib")
    report = bench("--devices", "CPU", "--parts", "detector, flow, both")
    rows = report["results"]
    assert [(row["case"]["part"], row["subject"]) for row in rows] == [
        *(("detector", name) for name in ("ours", PACED, "plain", "floor")),
        ("flow", "ours"),
        *(("both", f"detector {how}") for how in ("alone", "beside the flow")),
        *(("both", f"flow {how}") for how in ("alone", "beside the detector")),
    ]
    assert [row["boxes_per_frame"] for row in rows[:4]] == [2, 2, 2, None]
    assert all(0 < row["median_ms"] <= row["p99_ms"] for row in rows)
    assert list(rows[0]["stages_ms"]) == ["preprocess", "engine", "boxes"]
    assert json.loads((tmp_path / "out/bench.json").read_text()) == report
    text = (tmp_path / "out/bench.txt").read_text()
    assert report["about"]["cpu"] in text
    assert f"{rows[0]['median_ms']:.2f}" in text
    assert cv2.imread(str(tmp_path / "out/bench.png")).std() > 10


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_floor_and_the_stages_go_through_the_view(bench, board, monkeypatch, device):
    from trt_detector.bench import stages

    def once(steps, frames, seconds):
        board.runs.clear()
        with mock.patch.object(stages, "select", wraps=stages.select) as select:
            for step in steps.values():
                step(frames[0])
        return {"runs": select.call_count + len(board.runs)}

    monkeypatch.setattr(stages, "_medians", once)
    flags = "--devices", device, "--streams=1", "--tiles=2x1", "--rotation=90"
    *rows, refused = bench("--parts=detector,candidates", *flags)["results"]
    assert rows[0]["stages_ms"] == {"runs": 3}
    assert {"plain", "floor"} & {row["subject"] for row in rows} == {"floor"}
    assert "Leave out `rotation`" in refused["error"]


def test_a_view_keeps_the_videos_size_and_the_loss_is_taken_through_it(tmp_path, capsys):
    picture = np.pad(patch_scene(2)[0], [(0, 1024), (0, 0), (0, 0)])  # The patches become tiny.
    video, roi = write_pictures(tmp_path / "frames", [picture] * 10), "0,0,128,64"
    flags = ["--parts=detector", "--devices=cpu", "--seconds=0.02", "--json"]
    model, out = save(raw_patch_finder(), tmp_path), str(tmp_path / "out")
    assert main(["bench", model, "--video", video, "--roi", roi, "-o", out, *flags]) == 0
    ours = json.loads(capsys.readouterr().out)["results"][0]
    assert (ours["case"]["size"], ours["boxes_per_frame"]) == ([128, 1088], 2)
    assert ours["loss_percent"] == 0


def test_it_sweeps_each_dla_core_both_and_the_gpu(bench, board, emulated_gpu):
    rows = bench("--parts", "detector", "--batches", "1,2", "--streams", "1")["results"]
    ours = [row for row in rows if row["subject"] == "ours"]
    assert [(row["case"]["device"], row["case"]["batch"]) for row in ours] == [
        *((device, 1) for device in ("dla:0", "dla:1", "dla:0,dla:1", "gpu")),
        ("gpu", 2),
        ("cpu", 1),
    ]
    assert {row["boxes_per_frame"] for row in rows if row["subject"] != "floor"} == {2}
    assert set(board.runs) == {(0, 1), (1, 1), (None, 1), (None, 2)}
    on_gpu = [row for row in rows if row["case"]["device"] == "gpu"]
    assert [row["subject"] for row in on_gpu[:5]] == [
        "ours",
        PACED,
        "ours, pinned frames",
        "plain",
        "floor",
    ]
    assert list(on_gpu[0]["stages_ms"]) == ["upload", "preprocess", "engine", "boxes"]
    assert (on_gpu[0]["gpu_mib"] > 0, on_gpu[0]["gpu_growth_mib"]) == (True, 0)
    assert emulated_gpu.live == 0


def test_it_ends_with_the_quickest_dla_case_that_keeps_its_accuracy(
    bench, board, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "frames", [patch_scene(2)[0]] * 10)
    board.distort = lambda proto: (
        blind(proto) if "INT8" in board.builds[-1].config._flags else proto
    )
    flags = ["--parts", "detector", "--devices", "gpu,dla:0", "--streams", "1", "--verify", "false"]
    report = bench(
        *flags, "--precisions", "int8,fp16", "--calibration", "frames", "--classes", "red,blue"
    )
    assert [row["loss_percent"] for row in report["results"] if row["subject"] == "ours"] == [
        100,
        0,
    ] * 2
    assert our_values("out/bench.yaml") == {
        "model": str(tmp_path / "model.onnx"),
        "device": "dla:0",
        "precision": "fp16",
        "verify": "false",
        "classes": "red,blue",
    }
    assert Path("out/bench.txt").read_text().endswith(report["parameter_file"])
    assert report["parameter_file"] == Path("out/bench.yaml").read_text()
    assert bench("--parts", "flow", "--devices", "cpu")["parameter_file"] == ""
    assert not Path("out/bench.yaml").exists()


@pytest.mark.parametrize(
    ("rows", "chosen"),
    [
        (
            [
                ("gpu", "fp16", 400, 0, None),
                ("dla:0", "fp16", 30, 0, 0),
                ("dla:0", "int8", 200, 5, 0),
            ],
            2,
        ),
        ([("dla:0", "fp16", 30, 0, 0), ("dla:0", "int8", 200, 40, 0)], 0),
        ([("dla:0", "fp16", 30, None, 0), ("dla:0", "int8", 200, None, 0)], 0),
        ([("dla:0", "fp16", 30, 0, 0), ("dla:0", "int8", 200, 5, 7)], 0),
        ([("cpu", "fp32", 9, 0, None), ("gpu", "fp16", 400, 0, None)], 1),
    ],
    ids=["INT8", "a large loss", "an unknown loss", "layers on the GPU", "no DLA"],
)
def test_the_best_case(rows, chosen):
    results = [
        Result(
            Case("detector", device, (1, 1), precision),
            "ours",
            frames_per_s=rate,
            loss_percent=loss,
            gpu_layers=layers,
        )
        for device, precision, rate, loss, layers in rows
    ]
    assert best_result(results) is results[chosen]


def test_a_case_that_cannot_run_is_a_row_with_its_reason(bench, board):
    flags = "--parts", "detector", "--devices", "gpu", "--streams", "2"
    failed, measured = bench(*flags, "--precisions", "int8,fp16")["results"]
    assert "Set `calibration`" in failed["error"]
    assert (failed["median_ms"], measured["error"], measured["case"]["streams"]) == (None, "", 2)
    assert "Nothing could be measured" in bench(*flags, "--precisions", "int8", status=1)


@pytest.mark.parametrize(
    ("device", "measured"), [("gpu", ["gpu"]), ("dla:0", ["dla:0", "dla:1", "dla:0,dla:1"])]
)
def test_an_engine_file_runs_where_and_as_it_was_built(board, tmp_path, capsys, device, measured):
    engine = str(tmp_path / "model.engine")
    assert (
        main(["build", save(raw_patch_finder(), tmp_path), "--device", device, "-o", engine]) == 0
    )
    flags = ["--parts", "detector", "--streams", "1", "--seconds", "0.01", "--rate", "1000"]
    flags += ["--sizes", "64", "-o", str(tmp_path)]
    assert main(["bench", engine, *flags]) == 0
    rows = json.loads((tmp_path / "bench.json").read_text())["results"]
    assert [
        (row["case"]["device"], row["case"]["precision"], row["error"])
        for row in rows
        if row["subject"] == "ours"
    ] == [(each, "", "") for each in measured]
    assert main(["bench", engine, *flags, "--precisions", "int8"]) == 2
    assert "precision is fixed" in capsys.readouterr().err
    assert main(["bench", "no.engine", "-o", str(tmp_path)]) == 2


def test_a_folder_that_cannot_be_written_is_refused_first(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path / "out")  # for root
    assert "Cannot write to" in bench("--parts", "flow", "--devices", "cpu", status=2)


def test_an_earlier_runs_plot_does_not_stay_beside_new_figures(bench, tmp_path):
    pytest.importorskip("matplotlib")
    bench("--parts", "flow", "--devices", "cpu")
    assert (tmp_path / "out/bench.png").exists()
    bench("--parts", "detector", "--devices", "cpu", "--classes", "none", status=1)
    assert sorted(os.listdir(tmp_path / "out")) == ["bench.json", "bench.txt"]


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", ["bench.json", "bench.txt", "bench.png", "bench.yaml"])
def test_a_users_own_file_is_not_replaced(bench, tmp_path, name, after_a_run):
    folder, flags = tmp_path / "out", ("--parts", "detector", "--devices", "cpu")
    folder.mkdir()
    if after_a_run:
        bench(*flags, "--classes", "none", status=1)
    (folder / name).write_text('{"format": 1, "mine": true}')
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert f"{name} is not as an earlier benchmark left it" in bench(*flags, status=2)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_files_hold_no_token_of_the_models_address(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setenv("TRT_DETECTOR_OFFLINE", "0")
    flags = ["--parts", "detector", "--devices", "cpu", "--sizes", "64", "--classes", "none"]
    with serving() as server:
        server.files["/m.onnx?x=a/s3cret"] = raw_patch_finder().SerializeToString()
        url = f"{server.url}/m.onnx?x=a/s3cret"
        assert main(["bench", url, *flags, "-o", str(tmp_path)]) == 1
    for name in ("bench.json", "bench.txt"):
        text = (tmp_path / name).read_text()
        assert "m.onnx" in text
        assert "s3cret" not in text


def test_the_plain_pipeline_reports_the_same_classes(patch_model):
    with Detector(patch_model, "cpu", classes="blue") as detector:
        assert Plain(detector).detect(patch_scene()[0]).class_ids.tolist() == [1]


def test_the_plain_pipeline_feeds_a_one_channel_model(tmp_path):
    make = Builder(patch_finder())
    make.graph.input[0].CopyFrom(helper.make_tensor_value_info("grey", 1, (1, 1, 64, 64)))
    make("Conv", "grey", np.reshape([1.0, 0, 0], (3, 1, 1, 1)), kernel_shape=[1, 1], out="images")
    make.graph.node.insert(0, make.graph.node.pop())
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[8:16, 8:16] = 255
    with Detector(save(make.proto, tmp_path), "cpu") as detector:
        assert Plain(detector).detect(picture).xyxy.tolist() == [[8, 8, 16, 16]]


def test_ctrl_c_does_not_wait_for_the_other_streams():
    def interrupted(number):
        if subject.latencies:  # past the warm-up
            raise KeyboardInterrupt

    subject, start = Subject([interrupted, lambda number: time.sleep(0.001)]), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        compare(Case("", "cpu", (1, 1)), {"": subject}, 120, Memory(None), 9)
    assert time.monotonic() - start < 15


def test_candidates_come_from_lower_thresholds(tmp_path, capsys):
    flags = ["--parts", "candidates", "--devices", "cpu", "--seconds", "0.01", "--sizes", "320x240"]
    assert main(["bench", "self-test", *flags, "--json", "-o", str(tmp_path)]) == 0
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [row["subject"] for row in rows[:3]] == [f"{n} candidates" for n in (0, 10, 100)]
    assert 0 == rows[0]["boxes_per_frame"] < rows[1]["boxes_per_frame"] < rows[2]["boxes_per_frame"]


def test_over_ros_each_subject_answers(bench):
    pytest.importorskip("rclpy")
    flags = "--parts", "ros", "--devices", "cpu", "--cameras", "1,2", "--seconds", "1"
    rows = bench(*flags)["results"]
    assert [(row["subject"], row["error"]) for row in rows] == [
        (subject, "")
        for subject in (
            "ours",
            "ours beside the flow",
            "ours, composed with the flow",
            "plain",
            "idle",
            "ours",
        )
    ]
    assert all(0 < row["answered_percent"] <= 100 and row["median_ms"] > 0 for row in rows)
    assert [bool(row["tracks_per_s"]) for row in rows[:4]] == [False, True, True, False]
    assert rows[1]["host_mib"] > rows[0]["host_mib"] > rows[4]["host_mib"]


@pytest.mark.parametrize("resumes", [True, False])
def test_frames_lost_at_either_end_of_the_time_count(monkeypatch, tmp_path, resumes):
    pytest.importorskip("rclpy")
    from rclpy.serialization import serialize_message
    from std_msgs.msg import Header

    from trt_detector.bench import over_ros

    case, node = Case("ros", "cpu", (1, 1)), mock.Mock()

    def answer(number):
        note(serialize_message(Header(frame_id=str(number))))

    def spin():
        if resumes:
            answer(120)

    rig = over_ros._Rig(None, case, tmp_path, node, spin)
    note = node.create_subscription.call_args_list[0].args[2]
    for number in range(50, 59):
        answer(number)
    if resumes:
        assert rig._answered_percent({0: 20}) == 10
    else:
        monkeypatch.setattr(over_ros, "_LONGEST_LATENCY", 0.01)
        with pytest.raises(TrtDetectorError, match="stopped"):
            rig._answered_percent({0: 20})


@pytest.mark.parametrize("name", MODELS)
def test_the_plain_pipeline_finds_our_boxes(name):
    picture = street_frames(1)[0]
    with Detector(model_path(name), "cpu") as detector:
        assert_agree(Plain(detector).detect(picture), detector.detect(picture))


def test_only_the_call_is_timed():
    subject = Subject([lambda number: time.sleep(0.002)], before=lambda: time.sleep(0.03))
    (result,) = compare(Case("", "cpu", (1, 1), batch=4), {"": subject}, 0.2, Memory(None), 9)
    assert 2 <= result.median_ms < 30
    assert result.frames == 4 * len(subject.latencies)
    assert result.frames_per_s < 4 / 0.032


@pytest.mark.parametrize(
    ("rails", "expected"),
    [
        ([], None),
        ([("VDD_IN", 5000, 1200), ("VDD_CPU_GPU_CV", 5000, 400)], 6),
        (
            [
                ("VDD_GPU_SOC", 20000, 200),
                ("VIN_SYS_5V0", 5000, 600),
                ("VDDQ_VDD2_1V8AO", 5000, 99),
            ],
            7,
        ),
        ([("VDD_IN", "", "")], None),
        ([("VDD_GPU_SOC", "", ""), ("VIN_SYS_5V0", 5000, 600)], None),
    ],
)
def test_power_is_the_modules_rail_or_the_sum(tmp_path, rails, expected):
    folder = tmp_path / "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"
    folder.mkdir(parents=True)
    for channel, values in enumerate(rails, 1):
        for name, value in zip(("in{}_label", "in{}_input", "curr{}_input"), values):
            (folder / name.format(channel)).write_text(f"{value}\n")
    assert watts(tmp_path) == expected


def test_lists_are_read_as_people_type_them():
    settings = BenchSettings(devices="DLA0 + dla1, GPU", sizes="[640x480, 1280X720]", batches=4)
    assert settings.devices == ("dla:0,dla:1", "gpu")
    assert (settings.sizes, settings.batches) == (((640, 480), (1280, 720)), (4,))


@pytest.mark.parametrize("name", ["parts", "devices", "precisions", "sizes", "streams"])
def test_a_wrong_list_is_refused_by_name(name):
    with pytest.raises(UsageError, match=name):
        BenchSettings(**{name: "1, many"})


def test_a_wrong_model_or_video_is_one_error(bench, capsys):
    assert "does not exist" in bench("--video", "no.mp4", "--devices", "cpu", status=2)
    assert main(["bench", "no.onnx"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
