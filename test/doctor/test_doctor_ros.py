"""Each fault of a running system, made with real nodes."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.data import REPOSITORY
from support.ros import Probe, image, without_dds
from support.tiny_models import patch_finder, patch_scene, save
from trt_detector.cli.main import main
from trt_detector.doctor.checkup import CheckupSettings, run_checkup
from trt_detector.gpu.discovery import gpu_is_present

# isort: split
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from vision_msgs.msg import Detection2DArray

SCENE, _ = patch_scene(scale=1)  # 'red' scores 0.993 in it, and 'blue' 0.982
RED_ONLY = np.where(np.arange(64)[:, None] < 32, SCENE, 90).astype(np.uint8)
DEVICE = "detector_node: device"
PATIENT = 60
TIMEOUTS = (1.5, 4, 16)


def examine(ros, timeout=PATIENT, duration=0.3, namespace=None, root=Path("/"), **given):
    how = CheckupSettings(namespace or ros.namespace, duration, timeout)
    return run_checkup(how, given, root=root)


def finding_of(report, fault):
    return next((finding for finding in report.findings if finding.fault == fault), None)


def diagnose(
    ros, fault, verdict="failure", is_shown=lambda finding: True, duration=0.3, **arguments
):
    """Something absent makes doctor wait out its time-out, so that starts short and grows."""
    for attempt, timeout in enumerate(TIMEOUTS):
        report = examine(ros, timeout, timeout / 2 if attempt else duration, **arguments)
        finding = finding_of(report, fault)
        cause = finding if verdict == "failure" else None
        is_found = finding and finding.verdict == verdict and report.first_cause is cause
        if is_found and is_shown(finding):
            return finding
    return pytest.fail("\n".join(str(each) for each in report.findings if each.fault) or "No fault")


def faults(report):
    """Of the running system: the machine's own depend on where the tests run."""
    names = [finding.check for finding in report.findings]
    later = report.findings[names.index("shared memory") + 1 :]
    return [finding.fault for finding in later if finding.fault]


@contextlib.contextmanager
def publisher_of(ros, message_type, topic="image_raw", qos=2):
    publisher = ros.node.create_publisher(message_type, topic, qos)
    try:
        yield publisher
    finally:
        ros.node.destroy_publisher(publisher)


@contextlib.contextmanager
def camera(ros, *messages, **where):
    """Publish the messages in turn, at 20 Hz."""
    messages, stopping = messages or [image(SCENE)], threading.Event()
    with publisher_of(ros, type(messages[0]), **where) as publisher:

        def play():
            for message in itertools.cycle(messages):
                if stopping.wait(0.05):
                    return
                message.header.stamp = ros.node.get_clock().now().to_msg()
                publisher.publish(message)

        thread = threading.Thread(target=play)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()


def start_detector(ros, model, state="active", **parameters):
    process = ros.start("detector_node", model=model, **{"device": "cpu", **parameters})
    ros.until(lambda: ros.statuses.get(DEVICE, {}).get("state") == state)
    return process


@pytest.fixture(scope="module")
def shared_robot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robot")
    ros = Probe(folder)
    ros.model = save(patch_finder(), folder)
    start_detector(ros, ros.model)
    yield ros
    ros.close()


@pytest.fixture
def robot(shared_robot):
    """An active detector_node. What a test changes in it is put back."""
    yield shared_robot
    values = {"confidence_threshold": 0.25, "classes": "", "image_reliability": "auto"}
    values["model"] = shared_robot.model
    results = [shared_robot.set("detector_node", **{name: values[name]}) for name in values]
    if not all(result.successful for result in results) or state_of(shared_robot) != "active":
        reconfigure(shared_robot, **values)


def reconfigure(ros, **values):
    """Leave the node active, with these parameters."""
    for step in ("deactivate", "cleanup")[{"active": 0, "inactive": 1}.get(state_of(ros), 2) :]:
        assert ros.transition("detector_node", step)
    assert ros.set("detector_node", **values).successful
    assert ros.transition("detector_node", "configure")
    assert ros.transition("detector_node", "activate")


def state_of(ros):
    return ros.state("detector_node")


def test_a_sound_system_through_the_command(robot):
    flags = ["--json", "--duration=1", f"--timeout={PATIENT}", "--confidence-threshold=1"]
    with camera(robot):
        command = [sys.executable, "-m", "trt_detector", "doctor", *flags]
        result = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY)
    assert (result.returncode, without_dds(result.stderr)) == (0, []), result.stdout
    report = json.loads(result.stdout)
    checks = {each["check"]: each for each in report["checks"]}
    assert report["settings"]["model"] == robot.model
    assert "not from the flags for `confidence_threshold`" in checks["settings"]["message"]
    for name in ("camera topic", "camera QoS", "DDS buffers", "detector node", "thresholds"):
        assert checks[name]["verdict"] == "ok", checks[name]
    assert checks["camera rate"]["facts"]["hz"] > 0
    assert checks["encoding"]["facts"]["size_wh"] == [64, 32]
    results = checks["detections"]["facts"]
    assert results["boxes"] == 2 * results["messages"] > 0


def test_the_camera_is_on_another_topic(robot):
    with camera(robot, topic="front/image"):
        other = f"{robot.namespace}/front/image"
        finding = diagnose(robot, "no_camera", is_shown=lambda finding: other in finding.fix)
    assert finding.message == f"Nothing publishes {robot.namespace}/image_raw."


def test_the_topic_carries_no_images(robot):
    with publisher_of(robot, String):
        assert "std_msgs/msg/String" in diagnose(robot, "not_an_image_topic").message


def test_a_silent_camera(robot):
    with publisher_of(robot, Image):
        assert "image_raw has a publisher" in diagnose(robot, "camera_silent").message


def test_two_cameras_on_one_topic(robot):
    with camera(robot), camera(robot):
        assert "mixes" in diagnose(robot, "several_publishers", "warning").message


def test_two_cameras_behind_one_publisher(robot):
    left, right = image(SCENE), image(SCENE)
    left.header.frame_id, right.header.frame_id = "left", "right"
    with camera(robot, left, right):
        assert "'left'" in diagnose(robot, "several_cameras", "warning").message


def test_a_camera_that_publishes_only_compressed_frames(robot):
    message = CompressedImage(format="png", data=cv2.imencode(".png", SCENE)[1].tobytes())
    with camera(robot, message, topic="image_raw/compressed"):
        report = examine(robot)
    found = {finding.check: finding for finding in report.findings}
    assert faults(report) == []
    assert found["camera topic"].message.endswith("/image_raw/compressed.")
    assert found["detections"].facts["boxes"] > 0


def test_a_reliable_detector_and_a_best_effort_camera(robot):
    reconfigure(robot, image_reliability="reliable")
    with camera(robot, qos=QoSProfile(depth=2, reliability=ReliabilityPolicy.BEST_EFFORT)):
        assert "`image_reliability` to auto" in diagnose(robot, "qos_mismatch").fix
        reconfigure(robot, image_reliability="auto")
        assert faults(examine(robot)) == []


def test_frames_that_cannot_be_read(robot):
    message = image(SCENE)
    message.encoding = "h264"
    with camera(robot, message):
        finding = diagnose(robot, "unreadable_frames")
    assert "h264" in finding.message
    assert "bgr8" in finding.fix


# ROS's own transports and buffers. The tests' discovery range keeps them on the loopback interface.
STOCK_TRANSPORT = """
import os, trt_detector.nodes.transport.environment as transport
transport.transport_environment = lambda current: {}
for name in ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"):
    os.environ.pop(name, None)
"""


def test_frames_lost_to_small_dds_buffers(robot, tmp_path):
    if "fastrtps" not in get_rmw_implementation_identifier():
        pytest.skip("the buffers in question are Fast DDS's")
    cv2.imwrite(str(tmp_path / "scene.png"), patch_scene(scale=16)[0])

    @contextlib.contextmanager
    def large_camera(prelude):
        process = robot.start("camera_node", prelude, video=tmp_path / "scene.png", frame_rate=15)
        robot.until(lambda: "Publishing" in process.log)
        yield
        process.stop()

    with large_camera(STOCK_TRANSPORT):
        resent = diagnose(robot, "frames_lost", "warning", duration=1)
        assert resent.facts["reliable"] > resent.facts["best_effort"]
        reconfigure(robot, image_reliability="best_effort")
        lost = diagnose(robot, "frames_lost", duration=1)
        assert lost.facts["lost_events"] > 0

    variable, profile = next(part for part in lost.fix.split("`") if "FILE=" in part).split("=")
    with large_camera(f"{STOCK_TRANSPORT}os.environ[{variable!r}] = {profile!r}"):
        assert faults(examine(robot, duration=1)) == []


@pytest.mark.skipif("fastrtps" not in get_rmw_implementation_identifier(), reason="needs Fast DDS")
def test_full_shared_memory(robot, tmp_path):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/shm").symlink_to("/proc")  # a file system without free space
    with camera(robot):
        finding = diagnose(robot, "shared_memory_full", "warning", root=tmp_path)
    assert finding.facts["free_mib"] == 0


def test_a_threshold_that_hides_everything(robot):
    assert robot.set("detector_node", confidence_threshold=0.999).successful
    with camera(robot):
        finding = diagnose(robot, "threshold_hides_all")
    assert finding.facts == {"label": "red", "score": pytest.approx(1 / (1 + np.exp(-5)), abs=1e-4)}
    assert "0.999 hides every box. The best is 'red' at 0.993" in finding.message


def test_a_class_filter_that_hides_everything(robot):
    assert robot.set("detector_node", classes="blue").successful
    with camera(robot, image(RED_ONLY)):
        assert "add 'red' to `classes`" in diagnose(robot, "classes_hide_all").fix


@pytest.mark.parametrize(
    ("picture", "fault", "verdict"),
    [
        (np.zeros_like(SCENE), "blank_frames", "failure"),
        (SCENE[:, :, [1, 1, 1]], "nothing_in_view", "warning"),
    ],
)
def test_pictures_without_objects(robot, picture, fault, verdict):
    with camera(robot, image(picture)):
        assert diagnose(robot, fault, verdict).check == "thresholds"


def test_a_subscriber_that_cannot_get_the_detections(robot):
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    subscription = robot.node.create_subscription(Detection2DArray, "detections", print, latched)
    with camera(robot):
        finding = diagnose(robot, "subscriber_mismatch", "warning")
    robot.node.destroy_subscription(subscription)
    assert "volatile durability" in finding.fix


def test_the_model_file_is_no_longer_the_one_that_runs(robot, tmp_path):
    path = save(patch_finder(), tmp_path)
    reconfigure(robot, model=path)
    with camera(robot, image(RED_ONLY[:, :, [0, 2, 1]])):
        green_finder = patch_finder()
        for tensor in green_finder.graph.initializer:
            if list(tensor.dims) == [2, 3, 1, 1]:
                tensor.raw_data = np.float32([-40, 40, -40] * 2).tobytes()
        save(green_finder, tmp_path)
        assert diagnose(robot, "node_misses_boxes").facts["score"] > 0.9
        os.remove(path)
        assert "loaded all the same" in diagnose(robot, "bad_model", "warning").message


def test_each_state_short_of_active(robot):
    name = f"{robot.namespace}/detector_node"
    with camera(robot):
        assert robot.transition("detector_node", "deactivate")
        assert (
            diagnose(robot, "node_not_active").fix == f"Run `ros2 lifecycle set {name} activate`."
        )
        assert robot.transition("detector_node", "cleanup")
        assert f"{name} configure" in diagnose(robot, "node_not_active").fix

        assert robot.set("detector_node", model="/no/such.onnx").successful
        assert not robot.transition("detector_node", "configure")
        report = examine(robot)
    assert report.first_cause.fault == "bad_model"
    assert "/no/such.onnx" in finding_of(report, "node_failed").message


def test_no_node_in_the_namespace(robot):
    elsewhere = f"{robot.namespace}/other"
    with camera(robot, topic="other/image_raw"):
        finding = diagnose(
            robot,
            "no_node",
            is_shown=lambda finding: f"{robot.namespace}/detector_node" in finding.fix,
            namespace=elsewhere,
            model=robot.model,
        )
    assert elsewhere in finding.message


def test_without_a_node_the_flags_are_tried_on_the_camera(ros, patch_model):
    given = {"model": patch_model, "image_topics": "eye/image", "confidence_threshold": 0.999}
    with camera(ros, topic="eye/image"):
        wanted = ["no_node", "threshold_hides_all"]
        assert any(faults(examine(ros, timeout, **given)) == wanted for timeout in TIMEOUTS)


# The node does as the file says: `failure` raises, and `stall` lasts for as long as the file does.
SABOTAGE = """
import os, pathlib, time
from trt_detector.detection.cpu import CpuBackend
from trt_detector.nodes.diagnostics import Diagnostics
def sabotage(owner, method):
    real, switch = getattr(owner, method), pathlib.Path({folder!r}, method)
    def changed(*arguments, **named):
        if switch.with_suffix(".failure").exists():
            raise RuntimeError("The device fell off the bus.")
        while switch.with_suffix(".stall").exists():
            time.sleep(0.02)
        return real(*arguments, **named)
    setattr(owner, method, changed)
sabotage(CpuBackend, "run")
sabotage(Diagnostics, "publish")
"""


def test_a_node_that_loads_fails_stalls_and_hangs(ros, patch_model, tmp_path):
    @contextlib.contextmanager
    def switched(name):
        (tmp_path / name).touch()
        yield
        (tmp_path / name).unlink()

    with camera(ros):
        with switched("run.stall"):  # in its warm-up
            prelude = SABOTAGE.format(folder=str(tmp_path))
            process = start_detector(
                ros, patch_model, "configuring", prelude=prelude, fault_timeout=0
            )
            assert "trt-detector build" in diagnose(ros, "node_loading").fix
        ros.until(lambda: ros.statuses[DEVICE]["state"] == "active")
        with switched("run.stall"):
            assert "/detections" in diagnose(ros, "work_hangs").message
        with switched("run.failure"):
            assert "fell off the bus" in diagnose(ros, "inference_fails").message
        with switched("publish.stall"):  # in its executor
            assert "does not answer" in diagnose(ros, "node_hung").message

        process.process.send_signal(signal.SIGSTOP)
        try:
            assert f"kill -CONT {process.process.pid}" in diagnose(ros, "node_suspended").fix
        finally:
            process.process.send_signal(signal.SIGCONT)


@pytest.mark.skipif(gpu_is_present(), reason="this machine has a GPU")
def test_a_renamed_and_remapped_node_that_fell_back_to_the_cpu(ros, patch_model):
    prelude = (
        "import trt_detector.gpu.discovery as gpus; gpus.board_has_gpu = lambda: True\n"
        "sys.argv += ['-r', '__node:=yolo', '-r', 'image_raw:=eye', '-r', 'detections:=boxes']"
    )
    ros.start("detector_node", prelude, model=patch_model)
    ros.status("yolo: device", state="active")
    with camera(ros, topic="eye"):
        report = examine(ros)
    assert faults(report) == ["slower_device"]
    assert "Not using gpu" in finding_of(report, "slower_device").message
    assert any(f"{ros.namespace}/boxes brought" in each.message for each in report.findings)


def test_a_flow_node_that_is_inactive_sound_or_without_a_detector(robot):
    def tracks(is_shown, timeouts):
        """Doctor finds a flow node only while it listens, so that time grows too."""
        seen = []
        for timeout, duration in zip(timeouts, (0.3, 3.5, 8)):
            findings = examine(robot, timeout, duration).findings
            seen = [each for each in findings if each.check in ("flow node", "tracks")]
            if seen[-1].check == "tracks" and is_shown(seen[-1]):
                return seen[-1]
        return pytest.fail(str(seen))

    process = robot.start("flow_node", autostart=False, max_frame_gap=60.0)
    robot.status("flow_node: device", state="unconfigured")
    with camera(robot):
        assert diagnose(robot, "node_not_active", "warning").check == "flow node"
        assert robot.transition("flow_node", "configure")
        assert robot.transition("flow_node", "activate")
        robot.status("flow_node: image_raw", tracks=2)
        sound = tracks(lambda finding: finding.facts.get("messages"), [PATIENT] * 3)
        assert sound.facts["boxes"] > 0

        assert robot.transition("detector_node", "deactivate")
        robot.status("flow_node: image_raw", fault="no_detections")
        silent = tracks(lambda finding: finding.fault == "no_detections", TIMEOUTS)
        assert silent.verdict == "failure"
    process.stop()


def test_several_detectors(robot, ros, patch_model, capsys):
    start_detector(ros, patch_model)
    assert any(main(["doctor", f"--timeout={timeout}"]) == 2 for timeout in TIMEOUTS)
    assert robot.namespace in capsys.readouterr().err.splitlines()[-1]

    ros.start("detector_node", model=patch_model, device="cpu")
    name = ("detector_node", ros.namespace)
    ros.until(lambda: ros.node.get_node_names_and_namespaces().count(name) == 2)
    ros.until(lambda: ros.node.count_publishers(f"{ros.namespace}/detections") == 2)
    with camera(ros):
        assert "2 nodes are named" in diagnose(ros, "duplicate_nodes", "warning").message


def test_a_node_of_another_package_or_version(ros, patch_model):
    prelude = (
        "import trt_detector.core.options as options\n"
        "options.Choice.parse = lambda self, value: value"
    )
    start_detector(ros, patch_model, precision="fp4", prelude=prelude)
    with camera(ros):
        finding = diagnose(ros, "foreign_parameters", "warning", model=patch_model)
    assert "fp4" in finding.message


def test_ros_that_cannot_start(patch_model, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", "seven")
    report = run_checkup(CheckupSettings(), {"model": patch_model})
    assert report.first_cause.fault == "ros_cannot_start"
    assert "ROS_DOMAIN_ID" in report.first_cause.message


def test_a_paused_camera_is_no_fault(ros, patch_model):
    own = {"left.detection_enabled": False, "right.confidence_threshold": 1}
    start_detector(ros, patch_model, image_topics="left/image,right/image", **own)
    with camera(ros, topic="right/image"):
        report = examine(ros)
    assert faults(report) == ["threshold_hides_all"]
    assert "`right.confidence_threshold`" in report.first_cause.fix
    (paused,) = (each.message for each in report.findings if "left/image is paused" in each.message)
    assert f"`{ros.node.resolve_topic_name('left/detections/enable')}`" in paused
    assert report.as_json()["settings"]["left.detection_enabled"] is False
