"""A node for a tool that talks to the others, in a ROS context that it shares with nothing."""

from __future__ import annotations

import contextlib
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from trt_detector.core.errors import UsageError, one_line


def open_own_node(
    resources: contextlib.ExitStack, name: str, fix: str = "", **options: Any
) -> tuple[Any, Any]:
    """Return the node and its executor. `fix` ends the error if ROS cannot start."""
    context = rclpy.Context()
    try:
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        resources.callback(rclpy.try_shutdown, context=context)
        node = rclpy.create_node(name, context=context, **options)
    except RuntimeError as error:
        raise UsageError(f"ROS cannot start ({one_line(error, 200)}). {fix}".strip()) from None
    resources.callback(node.destroy_node)
    executor = SingleThreadedExecutor(context=context)
    resources.callback(executor.shutdown)
    executor.add_node(node)
    return node, executor
