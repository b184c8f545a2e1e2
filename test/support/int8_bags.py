"""Writes real rosbags."""

import numpy as np
import pytest

IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
STORAGES = ["sqlite3", "mcap", "ros1"]


def write_bag(folder, storage, topics):
    """`topics` holds lists: of `frames.encode`'s fields, of (format, bytes), or of strings."""
    typesys = pytest.importorskip("rosbags.typesys")
    from rosbags import rosbag1, rosbag2

    if storage == "ros1":
        path, store = folder / "drive.bag", typesys.get_typestore(typesys.Stores.ROS1_NOETIC)
        writer, serialize, numbering = rosbag1.Writer(path), store.serialize_ros1, {"seq": 0}
    else:
        path, store = folder / "drive", typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
        if hasattr(rosbag2, "StoragePlugin"):
            plugin = rosbag2.StoragePlugin[storage.upper()]
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
        elif storage == "sqlite3":
            writer = rosbag2.Writer(path)
        else:
            pytest.skip("the rosbags of Python 3.8 cannot write MCAP")
        serialize, numbering = store.serialize_cdr, {}
    stamp = store.types["builtin_interfaces/msg/Time"](0, 0)
    header = store.types["std_msgs/msg/Header"](stamp=stamp, frame_id="camera", **numbering)

    def message(content):
        if isinstance(content, str):
            return store.types["std_msgs/msg/String"](content)
        if isinstance(content, tuple):
            return store.types[COMPRESSED](header, content[0], np.frombuffer(content[1], np.uint8))
        fields = [content[key] for key in ("height", "width", "encoding", "big_endian", "step")]
        return store.types[IMAGE](header, *fields, np.frombuffer(content["buffer"], np.uint8))

    with writer:
        for topic, contents in topics.items():
            kind = message(contents[0]).__msgtype__
            connection = writer.add_connection(topic, kind, typestore=store)
            for number, content in enumerate(contents, 1):
                writer.write(connection, number * 10**8, serialize(message(content), kind))
    return path
