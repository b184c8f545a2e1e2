"""Real nodes in processes of their own, and a probe node that talks to them."""

import itertools
import os
import signal
import subprocess
import sys
import time

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")
pytest.importorskip("vision_msgs", reason="vision_msgs is not installed")

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from support.data import REPOSITORY
from support.frames import encode
from trt_detector.nodes.transport import transport_environment

TIMEOUT = 60
_names = itertools.count()


def image(picture, encoding="bgr8", padding=0, stamp=0.0):
    fields = encode(picture, encoding, padding)
    message = Image(**{name: fields[name] for name in ("width", "height", "encoding", "step")})
    message.is_bigendian = int(fields["big_endian"])
    message.data.frombytes(fields["buffer"])
    return stamped(message, stamp)


def stamped(message, stamp):
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(round(stamp * 1e9), 10**9)
    message.header.frame_id = "eye"
    return message


def stamp_of(message):
    return round(message.header.stamp.sec + message.header.stamp.nanosec / 1e9, 6)


def corners(message):
    boxes = [
        (d.bbox.center.position, d.bbox.size_x / 2, d.bbox.size_y / 2) for d in message.detections
    ]
    return [[c.x - w, c.y - h, c.x + w, c.y + h] for c, w, h in boxes]


class NodeProcess:
    def __init__(self, executable, namespace, log_path, parameters, prelude=""):
        program = f"import sys\n{prelude}\nfrom trt_detector.nodes import main\n"
        command = [sys.executable, "-c", f"{program}sys.exit(main.{executable}())"]
        command += ["--ros-args", "-r", f"__ns:={namespace}"]
        for name, value in parameters.items():
            command += ["-p", f"{name}:={value}"]
        self._log_path = log_path
        paths = [str(REPOSITORY), str(REPOSITORY / "test"), os.environ.get("PYTHONPATH", "")]
        environment = dict(os.environ, PYTHONPATH=os.pathsep.join(filter(None, paths)))
        with log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    @property
    def log(self):
        return self._log_path.read_text()

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        try:
            return self.process.wait(10)
        finally:
            self.process.kill()


class Probe:
    """Each has a namespace of its own, so tests do not hear each other."""

    def __init__(self, folder):
        os.environ.update(transport_environment(os.environ))
        self.namespace, self.folder = f"/test_{os.getpid()}_{next(_names)}", folder
        self.context = rclpy.Context()
        rclpy.init(args=[], context=self.context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("probe", namespace=self.namespace, context=self.context)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.processes, self.statuses = [], {}
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._note, 50)

    def _note(self, message):
        for status in message.status:
            if status.hardware_id.startswith(self.namespace + "/"):
                name = ("/" + status.name).replace(self.namespace + "/", "")
                values = {pair.key: pair.value for pair in status.values}
                self.statuses[name] = {
                    "level": ord(status.level),
                    "message": status.message,
                    **values,
                }

    def start(self, executable, prelude="", **parameters):
        log_path = self.folder / f"{executable}_{next(_names)}.log"
        self.processes.append(
            NodeProcess(executable, self.namespace, log_path, parameters, prelude)
        )
        return self.processes[-1]

    def collect(self, message_type, topic, qos=100):
        received = []
        self.node.create_subscription(message_type, topic, received.append, qos)
        return received

    def until(self, condition, meanwhile=lambda: None, timeout=TIMEOUT):
        """Spin until the condition gives something true, and return that."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            if time.monotonic() > deadline:
                logs = "\n".join(process.log for process in self.processes)
                pytest.fail(f"Timed out. Diagnostics: {self.statuses}\n{logs}")
            meanwhile()
            self.spin(0.02)
        return result

    def spin(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.executor.spin_once(timeout_sec=left)

    def status(self, name, **wanted):
        """Wait for a diagnostic status whose values contain the wanted ones."""

        def matches():
            status = self.statuses.get(name, {})
            agree = all(str(part) in str(status.get(key, "")) for key, part in wanted.items())
            return agree and status

        return self.until(matches)

    def answer(self, publisher, message, received):
        """Send the frame until a result with its stamp comes."""
        return self.until(
            lambda: next((r for r in received if r.header == message.header), None),
            lambda: publisher.publish(message),
        )

    def call(self, service_type, name, **fields):
        client = self.node.create_client(service_type, name)
        self.until(client.service_is_ready)
        future = client.call_async(service_type.Request(**fields))
        self.until(future.done)
        return future.result()

    def set(self, node, **values):
        parameters = [
            Parameter(name, value=value).to_parameter_msg() for name, value in values.items()
        ]
        results = self.call(SetParameters, f"{node}/set_parameters", parameters=parameters).results
        return min(results, key=lambda result: result.successful)

    def transition(self, node, name):
        transition = Transition(label=name)
        return self.call(ChangeState, f"{node}/change_state", transition=transition).success

    def state(self, node):
        return self.call(GetState, f"{node}/get_state").current_state.label

    def close(self):
        for process in self.processes:
            process.stop()
        self.executor.shutdown()
        self.node.destroy_node()
        rclpy.shutdown(context=self.context)
