"""Writes real rosbags, and reads them with the library's own reader."""

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
STORAGES = ["sqlite3", "mcap", "ros1"]
START_NS, PERIOD_NS, DELAY_NS = 1_700_000_000_123_456_789, 10**8, 7_000_000


def write_bag(folder, storage, topics, compression="", stamps_ns=None, frame_ids=("eye",)):
    """`topics` holds lists: of `frames.encode`'s fields, of (format, bytes), or of strings.

    `compression` is file or message for ROS 2, storage for MCAP, and bz2 or lz4 for ROS 1.
    """
    if storage == "ros1":
        path, store = folder / "drive.bag", get_typestore(Stores.ROS1_NOETIC)
        writer, serialize, numbering = rosbag1.Writer(path), store.serialize_ros1, {"seq": 0}
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
    else:
        path, store = folder / "drive", get_typestore(Stores.ROS2_HUMBLE)
        writer, serialize, numbering = (
            _ros2_writer(path, storage, compression),
            store.serialize_cdr,
            {},
        )

    def message(content, stamp_ns, frame_id=""):
        stamp = store.types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
        header = store.types["std_msgs/msg/Header"](stamp=stamp, frame_id=frame_id, **numbering)
        if isinstance(content, str):
            return store.types["std_msgs/msg/String"](content)
        if isinstance(content, tuple):
            return store.types[COMPRESSED](header, content[0], np.frombuffer(content[1], np.uint8))
        fields = [content[key] for key in ("height", "width", "encoding", "big_endian", "step")]
        return store.types[IMAGE](header, *fields, np.frombuffer(content["buffer"], np.uint8))

    with writer:
        for topic, contents in topics.items():
            kind = message(contents[0], 0).__msgtype__
            connection = writer.add_connection(topic, kind, typestore=store)
            for number, content in enumerate(contents):
                taken = START_NS + number * PERIOD_NS
                stamp_ns = stamps_ns[number] if stamps_ns else taken
                frame_id = frame_ids[number % len(frame_ids)]
                data = serialize(message(content, stamp_ns, frame_id), kind)
                writer.write(connection, taken + DELAY_NS, data)
    return path


def _ros2_writer(path, storage, compression):
    if hasattr(rosbag2, "StoragePlugin"):
        plugin = rosbag2.StoragePlugin[storage.upper()]
        writer, names = rosbag2.Writer(path, version=8, storage_plugin=plugin), rosbag2
    elif storage == "sqlite3":
        writer = names = rosbag2.Writer(path)
    else:
        pytest.skip("the rosbags of Python 3.8 cannot write MCAP")
    if compression:
        mode = names.CompressionMode[compression.upper()]
        writer.set_compression(mode, names.CompressionFormat.ZSTD)
    return writer


def storage_file(bag):
    return bag if bag.is_file() else next(bag.glob("drive.*"))


def read_bag(path):
    """Return, for each topic, (the time of recording, the message, its bytes)."""
    topics = {}
    with AnyReader([path]) as reader:
        for connection, time, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            topics.setdefault(connection.topic, []).append((time, message, bytes(data)))
    return topics
