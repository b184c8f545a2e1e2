"""ROS 2 nodes: topics, parameters, QoS, lifecycle and diagnostics."""
