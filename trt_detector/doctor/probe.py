"""A node that looks at a running system and changes nothing. Every wait has a deadline."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Callable, Sequence

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import GetState
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.expand_topic_name import expand_topic_name
from rclpy.parameter import parameter_value_to_python
from rclpy.utilities import get_rmw_implementation_identifier

from trt_detector.core.errors import UsageError
from trt_detector.doctor.observations import SeenNode, SeenSystem
from trt_detector.doctor.watchers import (
    CameraWatcher,
    image_publishers,
    unmatched_subscribers,
    watch_output,
)
from trt_detector.nodes.diagnostics import TOPIC, read_diagnostics
from trt_detector.nodes.messages.conversion import IMAGE_TYPES
from trt_detector.nodes.own_node import open_own_node
from trt_detector.nodes.parameters.image_topics import ImageTopics
from trt_detector.nodes.parameters.settings import DetectorNodeSettings
from trt_detector.nodes.transport.cameras import camera_topic
from trt_detector.nodes.transport.environment import transport_environment
from trt_detector.pipeline.monitoring.status import Level, NodeStatus

_SPIN = 0.02
_CENSUS = 3.5  # seconds for every node to show itself; Fast DDS repeats its news every 3
_RESEND_PERIOD = 0.5


class Probe:
    def __init__(self, resources: contextlib.ExitStack, timeout: float) -> None:
        """`timeout` limits each wait: for a node, an answer, a topic or a first message."""
        self._timeout, self._started = timeout, time.monotonic()
        os.environ.update(transport_environment(os.environ))  # to receive as the nodes do
        name = f"trt_detector_doctor_{os.getpid()}"
        self._node, self._executor = open_own_node(
            resources, name, enable_rosout=False, start_parameter_services=False
        )
        self._paused: list[str] = []
        self._statuses: dict[str, NodeStatus] = {}
        self._node.create_subscription(
            DiagnosticArray, TOPIC, lambda each: self._statuses.update(read_diagnostics(each)), 100
        )

    def find_nodes(self, namespace: str | None) -> SeenSystem:
        """`namespace` may also be a detector's full name."""
        if namespace is None:
            self._wait(lambda: False, min(_CENSUS, self._timeout))
        self._wait(lambda: _chosen(self._nodes("detector_node", "head"), namespace))
        detectors = self._nodes("detector_node", "head")
        names = _chosen(detectors, namespace)
        if len(names) > 1:
            raise UsageError(
                f"Several detectors run: {', '.join(names)}.",
                "Give `--namespace` the namespace or the full name of one.",
            )
        system = SeenSystem(get_rmw_implementation_identifier(), namespace)
        system.other_detectors = [name for name in detectors if name not in names]
        if names:
            system.detector = self._meet(names[0])
        return system

    def watch(self, system: SeenSystem, settings: DetectorNodeSettings, duration: float) -> None:
        """Listen to the cameras, the detections and the tracks."""
        if system.detector:
            own = {topic: settings.for_camera(topic) for topic in settings.image_topics}
            self._paused = [each for each in own if not own[each].detection_enabled]
            results = self._watch_outputs(system.detector, "detections", settings)
            system.paused = {each: results[each] for each in self._paused if each in results}
        self._find_flow(system, settings)
        stand_in = SeenNode(f"{(system.namespace or '').rstrip('/')}/detector_node")
        topics = self._camera_topics(system.detector or system.flow or stand_in, settings)
        cameras = [CameraWatcher(self._node, *pair) for pair in topics.items()]
        live = [camera.seen for camera in cameras if camera.seen.publishers]
        self._wait(lambda: all(camera.sent for camera in live))
        if any(camera.sent for camera in live):
            self._wait(lambda: False, duration)
        self._find_flow(system, settings)  # It may have been discovered only now.
        nodes = [node for node in (system.detector, system.flow) if node]
        outputs = [output for node in nodes for output in node.outputs]
        if any(camera.received.times for camera in live):
            rates = [settings.for_camera(camera).max_rate for camera in topics]
            patience = self._timeout + max([1 / rate for rate in rates if rate], default=0)
            self._wait(lambda: all(output.times for output in outputs), patience)
        self._find_locator(system)

        for node in nodes:
            self._read_status(node)
            listed = self._node.get_node_names_and_namespaces()
            node.copies = listed.count((node.base_name, node.namespace))
        for output in outputs:
            output.unmatched_subscribers = unmatched_subscribers(self._node, output.topic)
        system.cameras = [camera.finish() for camera in cameras]
        system.image_topics = [
            topic
            for topic, _ in sorted(self._node.get_topic_names_and_types())
            if not topic.endswith("/masks")
            and any(
                each.node_name not in ("flow_node", "overlay_node")
                for each in image_publishers(self._node, topic)
            )
        ]

    def _wait(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        deadline = time.monotonic() + (self._timeout if seconds is None else seconds)
        while not condition() and time.monotonic() < deadline:
            self._executor.spin_once(timeout_sec=_SPIN)

    def _nodes(self, usual_name: str, telling_key: str) -> list[str]:
        """A node that was given another name shows itself by a key of its diagnostics."""
        # Services are often discovered seconds before the names of their nodes.
        services = (name.rpartition("/") for name, _ in self._node.get_service_names_and_types())
        renamed = {
            name
            for name, status in self._statuses.items()
            if status.device and telling_key in status.device.values
        }
        return sorted(
            name
            for name, _, service in services
            if service == "get_state" and (name.endswith(f"/{usual_name}") or name in renamed)
        )

    def _find_flow(self, system: SeenSystem, settings: ImageTopics) -> None:
        namespace = system.detector.namespace if system.detector else system.namespace
        names = _chosen(self._nodes("flow_node", "preset"), namespace)
        if names and system.flow is None:
            system.flow = self._meet(names[0])
            self._watch_outputs(system.flow, "tracks", settings)

    def _find_locator(self, system: SeenSystem) -> None:
        """It is judged by its own status, which knows of depth, camera_info and TF."""
        namespace = system.detector.namespace if system.detector else system.namespace
        if names := _chosen(self._nodes("locator_node", "locates_by"), namespace):
            system.locator = self._meet(names[0])

    def _meet(self, name: str) -> SeenNode:
        node = SeenNode(name)
        if answer := self._call(GetState, f"{name}/get_state"):
            node.state = answer.current_state.label
            self._wait(lambda: name in self._statuses)
            node.status = self._statuses.get(name, node.status)
            # One name that the node lacks would empty the whole answer, so ask which it has.
            listed = self._call(ListParameters, f"{name}/list_parameters")
            names = listed.result.names if listed else []
            if answer := names and self._call(GetParameters, f"{name}/get_parameters", names=names):
                node.parameters = dict(zip(names, map(parameter_value_to_python, answer.values)))
        return node

    def _read_status(self, node: SeenNode) -> None:
        """A camera's fault may be older than the results that have come, so ask for it anew."""
        node.status = self._statuses.pop(node.name, node.status)
        has_fault = any(each.level is not Level.OK for each in node.status.cameras.values())
        if has_fault and any(output.times for output in node.outputs):
            self._wait(lambda: node.name in self._statuses)
            node.status = self._statuses.get(node.name, node.status)

    def _call(self, service_type: Any, service: str, **fields: Any) -> Any:
        """Return the answer, or None. DDS may drop a new client's first one, so ask again."""
        client = self._node.create_client(service_type, service)
        deadline = time.monotonic() + self._timeout
        asked: list[Any] = []

        def answers() -> list[Any]:
            return [future.result() for future in asked if future.done()]

        self._wait(client.service_is_ready)
        while not answers() and (left := deadline - time.monotonic()) > 0:
            asked.append(client.call_async(service_type.Request(**fields)))
            self._wait(answers, min(left, _RESEND_PERIOD))
        self._node.destroy_client(client)
        return next(iter(answers()), None)

    def _camera_topics(self, node: SeenNode, settings: ImageTopics) -> dict[str, str]:
        """Return the topic in use for each of `image_topics` that is not paused.

        Prefer those that the node reports or subscribes to, which include remappings.
        """
        given = [topic for topic in settings.image_topics if topic not in self._paused]
        if len(node.status.cameras) == len(settings.image_topics):
            reported = dict(zip(settings.image_topics, node.status.cameras))
            topics = [reported[topic] for topic in given]
        else:
            query = self._node.get_subscriber_names_and_types_by_node
            usual = [_expanded(topic, node) for topic in given]
            topics = _as_remapped(usual, _topics_of(query, node, list(IMAGE_TYPES)))

        def published() -> list[str]:
            return [camera_topic(self._node, topic) for topic in topics]

        left = self._started + self._timeout - time.monotonic()  # Discovery began at the start.
        self._wait(lambda: all(map(self._node.count_publishers, published())), left)
        return dict(zip(given, published()))

    def _watch_outputs(self, node: SeenNode, name: str, settings: ImageTopics) -> dict[str, str]:
        """Listen if the node is active. Return each camera's output topic."""
        with contextlib.suppress(KeyError, UsageError):  # The flow may have other cameras.
            settings = ImageTopics(node.parameters["image_topics"])
        names = [settings.output_topic(camera, name) for camera in settings.image_topics]
        usual = [_expanded(each, node) for each in names]
        if node.state != "active":
            return dict(zip(settings.image_topics, usual))

        def own() -> list[str]:
            query = self._node.get_publisher_names_and_types_by_node
            return _topics_of(query, node, ["vision_msgs/msg/Detection2DArray"])

        self._wait(lambda: len(own()) >= len(usual) or all(map(self._node.count_publishers, usual)))
        topics = dict(zip(settings.image_topics, _as_remapped(usual, own())))
        for given, camera in self._camera_topics(node, settings).items():
            node.outputs.append(watch_output(self._node, topics[given], camera))
        return topics


def _as_remapped(usual: Sequence[str], in_use: Sequence[str]) -> list[str]:
    """Put the topics that a node uses instead in the place of the usual ones that it does not."""
    others = iter([topic for topic in in_use if topic not in usual])
    return [topic if topic in in_use else next(others, topic) for topic in usual]


def _chosen(names: Sequence[str], namespace: str | None) -> list[str]:
    return [name for name in names if namespace in (None, name, SeenNode(name).namespace)]


def _expanded(topic: str, node: SeenNode) -> str:
    return expand_topic_name(topic, node.base_name, node.namespace)


def _topics_of(query: Callable[[str, str], Any], node: SeenNode, types: Sequence[str]) -> list[str]:
    try:
        listed = query(node.base_name, node.namespace)
    except RuntimeError:  # Its name is not discovered yet.
        return []
    return sorted(topic for topic, its_types in listed if set(its_types) & set(types))
