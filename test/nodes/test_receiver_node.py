"""Frames taken from rcl on a thread of their own, against what rclpy would have given."""

import ctypes
import gc
import queue
import threading

import numpy as np
import pytest
import rclpy
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import CompressedImage, Image

from support.memory import resident_bytes
from support.ros import image, jpeg
from trt_detector.nodes import native_image
from trt_detector.nodes.cameras import Cameras
from trt_detector.nodes.detector_node import DetectorNode
from trt_detector.nodes.native_image import NativeImage
from trt_detector.nodes.receiver import Receiver

PICTURE = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)


@pytest.fixture
def send(ros):
    """Call it with a message, for what a Receiver makes of it."""
    links, received = {}, queue.SimpleQueue()

    def send(message):
        kind = type(message)
        if kind not in links:
            receiver = Receiver(ros.node, kind, kind.__name__, received.put, 1)
            links[kind] = receiver, ros.node.create_publisher(kind, kind.__name__, 1)
            ros.until(links[kind][1].get_subscription_count)
        links[kind][1].publish(message)
        return received.get(timeout=30)

    yield send
    for receiver, _ in links.values():
        receiver.close()
        assert receiver.error is None


def receiving_threads():
    return [each.name for each in threading.enumerate() if each.name.startswith("receiving")]


def random_image(seed):
    random = np.random.default_rng(seed)
    frame_id, encoding = ("".join(random.choice(list("a_\u732b"), n)) for n in (seed % 9, seed % 4))
    height, width, step, nanosec = random.integers(0, 2**32, 4).tolist()
    message = Image(height=height, width=width, step=step, encoding=encoding, is_bigendian=seed)
    message.header.frame_id, message.header.stamp.nanosec = frame_id, nanosec
    message.header.stamp.sec = int(random.integers(-(2**31), 2**31))
    message.data.frombytes(random.bytes(seed % 5 * seed**2))
    return message


def test_every_field_arrives_and_outlives_later_frames(send):
    sent = [random_image(seed) for seed in range(100)]
    for taken, message in zip([send(message) for message in sent], sent):
        assert isinstance(taken, NativeImage)
        assert taken.data.tobytes() == message.data.tobytes()
        for name in set(Image.get_fields_and_field_types()) - {"data"}:
            assert getattr(taken, name) == getattr(message, name)


def test_pixels_live_as_long_as_a_view_of_them_and_no_longer(send):
    message = image(np.full((480, 640, 3), 7, np.uint8))
    view = np.frombuffer(send(message).data, np.uint8)[100:]
    gc.collect()
    message = image(np.full((480, 640, 3), 9, np.uint8))
    for _ in range(20):
        send(message)
    before = resident_bytes()
    for _ in range(100):
        send(message)
    assert resident_bytes() - before < 20 * len(message.data)
    assert (view == 7).all()


def test_compressed_images_come_through_rclpy(send):
    taken = send(jpeg(PICTURE))
    assert (type(taken), taken) == (CompressedImage, jpeg(PICTURE))


@pytest.mark.parametrize("moved", range(8))
def test_another_layout_is_noticed_and_left_to_rclpy(send, monkeypatch, caplog, moved):
    fields = list(native_image._Fields._fields_)
    fields[moved : moved + 2] = reversed(fields[moved : moved + 2])
    other = type("Other", (ctypes.Structure,), {"_fields_": fields})
    monkeypatch.setattr(native_image, "_Fields", other)
    monkeypatch.setattr(native_image, "_working_library", native_image._working_library.__wrapped__)
    assert send(image(PICTURE)) == image(PICTURE)
    assert "received more slowly" in caplog.text


def test_a_failure_on_a_cameras_thread_reaches_the_executor(ros):
    cameras = Cameras(ros.node, threaded=True)
    cameras.listen(ros.node, "image_raw", "auto", lambda arrival: 1 / 0)
    ros.stream(image(PICTURE))
    with pytest.raises(ZeroDivisionError):
        ros.until(lambda: False)
    cameras.close()


@pytest.mark.parametrize("ending", ["destroy_node", "shutdown"])
def test_no_thread_outlives_a_node_in_another_program(ros, ending):
    context = rclpy.Context()
    context.init(args=[])
    node = DetectorNode(context=context, namespace=ros.namespace)
    executor, arrivals = SingleThreadedExecutor(context=context), []
    executor.add_node(node)
    node.cameras.listen(node, "image_raw", "auto", arrivals.append)
    ros.stream(image(PICTURE))
    ros.until(lambda: executor.spin_once(0) or arrivals)
    assert receiving_threads() == ["receiving image_raw"]
    executor.shutdown()
    (node.destroy_node if ending == "destroy_node" else context.shutdown)()
    assert receiving_threads() == []
    context.try_shutdown()
