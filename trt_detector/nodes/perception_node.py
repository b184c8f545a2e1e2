"""The lifecycle, parameters, mailbox and diagnostics that the detector and the flow share."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import traceback
from typing import Any, Callable, Generic, Iterator, Mapping, Sequence, Tuple, TypeVar

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from trt_detector.core.errors import FrameError, TrtDetectorError, UsageError
from trt_detector.core.options import Option
from trt_detector.imaging.upload import Uploads
from trt_detector.nodes.cameras import Arrival, Cameras, Feed
from trt_detector.nodes.diagnostics import Diagnostics, Status
from trt_detector.nodes.health import CameraHealth, Level
from trt_detector.nodes.logs import LatestMessage, Throttle
from trt_detector.nodes.mailbox import Workers
from trt_detector.nodes.parameters import Parameters
from trt_detector.nodes.settings import PerceptionSettings

S = TypeVar("S", bound=PerceptionSettings)
Outgoing = Sequence[Tuple[Any, Any]]  # publishers, each with its message


@dataclasses.dataclass(frozen=True)
class Loaded:
    """What a node tells of itself once it is configured."""

    device: str
    details: Mapping[str, str]
    warnings: Sequence[str] = ()
    worker_count: int = 1
    batch_size: int = 1


class PerceptionNode(LifecycleNode, Generic[S]):
    """Configuring loads, activating subscribes. A subclass gives `load` and `process`."""

    def __init__(
        self, name: str, settings: type[S], beside: PerceptionNode | None, **node_options: Any
    ) -> None:
        """A node made `beside` another shares its subscriptions and its uploads to the GPU."""
        super().__init__(name, **node_options)
        self.cameras: Cameras = beside.cameras if beside else Cameras(self)
        self.uploads: Uploads = beside.uploads if beside else Uploads()
        self.failure: Exception | None = None  # why the last transition failed
        self._phase = "unconfigured"
        self._loaded: Loaded | None = None
        self._watched: dict[str, tuple[Feed, CameraHealth]] = {}
        self._while_configured = contextlib.ExitStack()
        self._while_active = contextlib.ExitStack()
        self._throttle = Throttle()
        self._settings_lock = threading.Lock()
        self.settings: S = Parameters(self, settings, self._change).read()
        self._diagnostics = Diagnostics(self, self._statuses)
        # A lifecycle manager's `configure` holds up the executor, and with it the timer.
        self._latest_news = LatestMessage(self._diagnostics.publish)

    def load(self, resources: contextlib.ExitStack) -> Loaded:
        """Make what `process` needs from `self.settings`, and enter it in `resources`."""
        raise NotImplementedError

    def apply(self, settings: S) -> None:
        """Take over changed live settings, or raise UsageError. Called only while loaded."""

    def process(self, camera: str, arrival: Arrival) -> Outgoing:
        raise NotImplementedError

    def process_all(self, arrivals: Mapping[str, Arrival]) -> Sequence[Outgoing]:
        """Take up to `Loaded.batch_size` cameras' frames at once."""
        return [self.process(camera, arrival) for camera, arrival in arrivals.items()]

    def wants(self, camera: str, arrival: Arrival) -> bool:
        """Tell whether to work on a frame at all. Called on the executor's thread."""
        return True

    def camera_details(self, camera: str) -> Mapping[str, str]:
        return {}

    def camera_warning(self, camera: str) -> str:
        """Tell why frames that arrive and can be read are of no use, if that is so."""
        return ""

    def output(self, message_type: Any, topic: str, qos: Any) -> Any:
        """Make a publisher that lasts until cleanup."""
        publisher = self.create_publisher(message_type, topic, qos)
        self._while_configured.callback(self.destroy_publisher, publisher)
        return publisher

    def start(self) -> None:
        """Configure and activate, unless `autostart` is off. Raise what made that fail."""
        for trigger in (self.trigger_configure, self.trigger_activate):
            if self.settings.autostart and trigger() != TransitionCallbackReturn.SUCCESS:
                raise self.failure or UsageError("The lifecycle refused to start.")

    def stop(self) -> None:
        """Free everything, from any state."""
        self._deactivate()
        self._clean_up()

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._transition("configure", self._configure, undo=self._clean_up)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._transition("activate", self._activate, undo=self._deactivate)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._transition("deactivate", self._deactivate)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        return self._transition("clean up", self._clean_up)

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        return self._transition("shut down", self._finalize)

    def _finalize(self) -> None:
        self.stop()
        self._phase = "finalized"

    def _transition(
        self, name: str, step: Callable[[], None], undo: Callable[[], None] = lambda: None
    ) -> TransitionCallbackReturn:
        self.failure = None
        try:
            step()
        except Exception as error:  # Humble would swallow it.
            self.failure = error
            self.get_logger().error(f"Cannot {name}: {_explain(error)}")
            undo()
        self._diagnostics.publish()
        return (
            TransitionCallbackReturn.FAILURE if self.failure else TransitionCallbackReturn.SUCCESS
        )

    def _configure(self) -> None:
        with self._settings_lock:
            self._phase = "configuring"
        with self._latest_news:
            loaded = self.load(self._while_configured)
        with self._settings_lock:
            self.apply(self.settings)  # They may have changed during a long build.
            self._loaded, self._phase = loaded, "inactive"

    def _clean_up(self) -> None:
        with self._settings_lock:
            self._loaded, self._phase = None, "unconfigured"
        self._while_configured.close()

    def _activate(self) -> None:
        assert self._loaded is not None
        healths = {camera: CameraHealth() for camera in self.settings.image_topics}
        workers = Workers(
            self._loaded.worker_count,
            functools.partial(self._work, healths),
            self._loaded.batch_size,
        )
        self._while_active.callback(workers.stop)

        def receive(camera: str, arrival: Arrival) -> None:
            dropped = workers.put(camera, arrival) if self.wants(camera, arrival) else True
            healths[camera].received(dropped)

        watched = {}
        for camera, health in healths.items():
            listener = functools.partial(receive, camera)
            feed = self.cameras.listen(self, camera, self.settings.image_reliability, listener)
            self._while_active.callback(self.cameras.stop_listening, feed, listener)
            watched[camera] = feed, health
        self._watched, self._phase = watched, "active"

    def _deactivate(self) -> None:
        self._while_active.close()
        self._watched, self._phase = {}, "inactive"

    def _change(self, changes: dict[Option, Any]) -> None:
        with self._settings_lock:
            for entry, value in changes.items():
                fixed = not entry.live and self._phase != "unconfigured"
                if fixed and value != getattr(self.settings, entry.name):
                    raise UsageError(
                        f"`{entry.name}` is read when the node is configured. Deactivate it and "
                        "clean it up first."
                    )
            named = {entry.name: value for entry, value in changes.items()}
            settings = dataclasses.replace(self.settings, **named)
            if self._loaded is not None:
                self.apply(settings)
            self.settings = settings

    def _work(
        self, healths: Mapping[str, CameraHealth], arrivals: dict[str, Arrival]
    ) -> Callable[[], None]:
        readable: dict[str, Arrival] = {}
        for camera, arrival in arrivals.items():
            with self._reporting(healths, [camera]):
                arrival.frame()
                readable[camera] = arrival
        results: Sequence[Outgoing] = []
        with self._reporting(healths, list(readable)):
            results = self.process_all(readable)

        def publish() -> None:
            for (camera, arrival), outgoing in zip(readable.items(), results):
                with self._reporting(healths, [camera]):
                    for publisher, message in outgoing:
                        publisher.publish(message)
                    healths[camera].processed(arrival.time)

        return publish

    @contextlib.contextmanager
    def _reporting(self, healths: Mapping[str, CameraHealth], cameras: list[str]) -> Iterator[None]:
        """One frame's trouble must not end the node."""
        try:
            yield
        except FrameError as error:
            for camera in cameras:
                healths[camera].skipped(str(error))
                if self._throttle.allows(camera, "skipped"):
                    self.get_logger().warning(f"Skipping a frame from {camera}: {error}")
        except Exception as error:
            for camera in cameras:
                healths[camera].failed(str(error) or type(error).__name__)
                if self._throttle.allows(camera, "failed"):
                    self.get_logger().error(f"No result for {camera}: {_explain(error)}")

    def _statuses(self) -> Iterator[Status]:
        loaded, phase = self._loaded, self._phase
        values = {"state": phase, **({"device": loaded.device, **loaded.details} if loaded else {})}
        if self.failure is not None:
            yield Status("device", Level.ERROR, str(self.failure), values)
        elif loaded is None or phase != "active":
            news = self._latest_news.text  # such as how far an engine's build has come
            yield Status("device", Level.WARN, f"The node is {phase}. {news}".strip(), values)
        else:
            level = Level.WARN if loaded.warnings else Level.OK
            message = " ".join([f"Running on {loaded.device}.", *loaded.warnings])
            yield Status("device", level, message, values)

        for camera, (feed, health) in self._watched.items():
            level, message = health.state()
            if health.is_silent():
                level, message = (
                    max(level, Level.WARN),
                    f"No frames on {feed.name}. {feed.why_silent}",
                )
                if self._throttle.allows(camera, "silent"):
                    self.get_logger().warning(message)
            elif level is Level.OK and (warning := self.camera_warning(camera)):
                level, message = Level.WARN, warning
                if self._throttle.allows(camera, "useless"):
                    self.get_logger().warning(f"{feed.name}: {warning}")
            yield Status(
                feed.name, level, message, {**health.figures(), **self.camera_details(camera)}
            )


def _explain(error: Exception) -> str:
    """Our own errors say enough. Any other is a bug, and its traceback is the report."""
    return str(error) if isinstance(error, TrtDetectorError) else traceback.format_exc()
