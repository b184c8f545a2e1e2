"""Publishes a video, a folder of pictures or a V4L2 camera."""

from __future__ import annotations

import threading
import time
from typing import Any, Iterator

import cv2
import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from trt_detector.core.errors import UsageError
from trt_detector.core.options import Option
from trt_detector.imaging.sources import open_source
from trt_detector.nodes.logs import Throttle
from trt_detector.nodes.messages import as_message_data, image_message
from trt_detector.nodes.parameters import Parameters
from trt_detector.nodes.settings import CameraNodeSettings

_RATE_WITHOUT_ONE = 10.0
_RETRY_WAIT = 0.5


class CameraNode(Node):
    """Every topic in `image_topics` gets each frame: as JPEG if its name ends in /compressed."""

    def __init__(self, **node_options: Any) -> None:
        super().__init__("camera_node", **node_options)
        self.settings = settings = Parameters(self, CameraNodeSettings, _refuse_changes).read()
        if not settings.video:
            raise UsageError("Set `video` to a video, a folder of pictures or a V4L2 device.")
        self._source = open_source(settings.video, settings.frame_size, settings.frame_rate)
        best_effort = settings.image_reliability == "best_effort"
        reliability = ReliabilityPolicy.BEST_EFFORT if best_effort else ReliabilityPolicy.RELIABLE
        qos = QoSProfile(depth=2, reliability=reliability)
        self._outputs = [
            self.create_publisher(
                CompressedImage if topic.endswith("/compressed") else Image, topic, qos
            )
            for topic in settings.image_topics
        ]
        self._stopping = threading.Event()
        self._throttle = Throttle()

    def play(self) -> None:
        """Publish until `stop`, or until the end if `loop` is off."""
        rate = self.settings.frame_rate or self._source.rate or _RATE_WITHOUT_ONE
        # A camera paces itself; waiting for it too would only age its frames.
        period = 0 if self._source.is_live else 1 / rate
        self.get_logger().info(f"Publishing {self.settings.video} at {rate:g} Hz.")
        with self._source:
            due = time.monotonic()
            for picture in self._pictures():
                if self.settings.frame_size:
                    picture = cv2.resize(picture, self.settings.frame_size)
                if self._stopping.wait(max(due - time.monotonic(), 0)):
                    return
                due = max(due + period, time.monotonic())
                self._publish(picture)

    def stop(self) -> None:
        self._stopping.set()

    def _pictures(self) -> Iterator[np.ndarray]:
        frames, has_played = iter(self._source), False
        problem = UsageError(f"{self.settings.video} holds no frame.")
        while not self._stopping.is_set():
            try:
                yield next(frames)[1]
                has_played = True
            except StopIteration:
                if not has_played:
                    raise problem from None
                if not (self.settings.loop or self._source.is_live):
                    return
                frames = iter(self._source)
            except UsageError as error:
                problem = error
                if self._throttle.allows():
                    self.get_logger().warning(str(error))
                self._stopping.wait(_RETRY_WAIT)

    def _publish(self, picture: np.ndarray) -> None:
        header = Header(stamp=self.get_clock().now().to_msg(), frame_id=self.settings.frame_id)
        for publisher in self._outputs:
            if publisher.msg_type is Image:
                message = image_message(picture, "bgr8", header)
            else:
                message = CompressedImage(header=header, format="bgr8; jpeg compressed bgr8")
                message.data = as_message_data(cv2.imencode(".jpg", picture)[1])
            publisher.publish(message)


def _refuse_changes(changes: dict[Option, Any]) -> None:
    if changes:
        raise UsageError("camera_node reads its parameters once. Restart it to change them.")
