"""A camera on one machine and nodes on another, over plain DDS with our profile."""

import json
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest

from support.network import Network
from support.ros import IS_LONG, environment, longest_gap
from support.tiny_models import patch_scene

PICTURE, BOXES = patch_scene(8, extra_rows=128)
# DDS forgets a silent machine after 20 seconds, and must then discover it anew.
CUTS = [(0, 4), *([(1, 4), (0, 45), (1, 45)] if IS_LONG else [])]


class Listener:
    def __init__(self, machine, ros, *topics):
        self._ros, self._path = ros, ros.folder / f"heard_{machine.pid}"
        command = [*machine.ros, sys.executable, "-m", "support.listener", ros.namespace, *topics]
        with self._path.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, env=environment())

    def heard(self, topic, since):
        lines = map(json.loads, self._path.read_text().split("\n")[:-1])
        return [line for line in lines if line["topic"] == topic and line["stamp"] > since]

    def gets_boxes(self, topic, since):
        """Return when the first came."""
        self._ros.until(lambda: len(self.heard(topic, since)) >= 10)
        lines = self.heard(topic, since)
        np.testing.assert_allclose([line["boxes"] for line in lines], [BOXES] * len(lines))
        return lines[0]["time"]


@pytest.fixture
def network():
    made = Network(2)
    yield made
    made.close()


@pytest.fixture
def listen(ros):
    listeners = []
    yield (
        lambda machine, *topics: listeners.append(Listener(machine, ros, *topics)) or listeners[-1]
    )
    for listener in listeners:
        listener.process.terminate()
        listener.process.wait()


@pytest.mark.parametrize("reliability", ["reliable", *(["best_effort"] if IS_LONG else [])])
def test_raw_and_compressed_frames_cross_a_link_that_is_cut(
    network, ros, listen, patch_model, tmp_path, reliability
):
    robot, server = network.machines
    cv2.imwrite(video := str(tmp_path / "scene.png"), PICTURE)
    both, model = "raw/image,small/image/compressed", {"model": patch_model, "device": "cpu"}
    camera = {"video": video, "frame_rate": 15, "image_reliability": reliability}
    ros.start("camera_node", on=robot.ros, image_topics=both, **camera)
    ros.start("detector_node", on=server.ros, image_topics=both, **model)
    rename = "sys.argv += ['-r', '__node:=on_board']"
    ros.start("detector_node", rename, on=robot.ros, image_topics="raw/image", **model)
    remote = ("raw/detections", "small/detections")
    far = listen(server, *remote, "detections", "/diagnostics")
    near = listen(robot, "detections")

    def resumes(since):
        return max(far.gets_boxes(topic, since) for topic in (*remote, "detections")) - since

    resumes(0)
    near.gets_boxes("detections", 0)
    began, before = time.time(), server.received_bytes()
    resumes(began)
    assert server.received_bytes() - before > 9 * PICTURE.nbytes  # not through shared memory

    for cable, seconds in CUTS:
        network.set_cable(cable, False)
        cut = time.time()
        ros.spin(seconds)
        assert far.heard("raw/detections", cut) == []
        stalls = [
            line["time"] - cut
            for line in far.heard("/diagnostics", cut)
            if sum("detector_node" in each and "No frames on" in each for each in line["said"]) == 2
        ]
        times = [line["time"] for line in near.heard("detections", cut)]
        gap = longest_gap([cut, *times, time.time()])
        network.set_cable(cable, True)
        delay = resumes(time.time())
        print(
            f"Cable {cable} out for {seconds} s: the stall showed after {stalls[0]:.2f} s, the "
            f"robot's own longest gap was {gap:.2f} s, and results resumed after {delay:.2f} s"
        )
        assert stalls[0] < 2
        assert gap < 0.9
        assert delay < 10
