import importlib.util

# These import ROS messages at the top. Without ROS, test_end_to_end.py reports the skip.
if not (importlib.util.find_spec("rclpy") and importlib.util.find_spec("vision_msgs")):
    collect_ignore_glob = ["test_*_node.py"]
