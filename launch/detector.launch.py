"""Starts the detector, the flow and the overlay; a camera and rqt too, if asked."""

from __future__ import annotations

import os
from pathlib import Path

from launch.action import Action
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.launch_context import LaunchContext
from launch.launch_description import LaunchDescription
from launch.logging import get_logger
from launch_ros.actions import Node

from trt_detector.nodes.launch_plan import blinking_tracks, launch_arguments, misspellings, plan

CONFIG = Path(__file__).parents[1] / "config" / "detector.yaml"


def start_nodes(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    for warning in (*misspellings(given), *blinking_tracks(given, str(CONFIG))):
        get_logger("trt_detector").warning(warning)
    return [
        Node(
            package=process.package,
            executable=process.executable,
            name=process.node_name,
            namespace=process.namespace,
            parameters=process.parameters,
            arguments=list(process.arguments),
            additional_env=process.environment,
            output="screen",
        )
        for process in plan(given, os.environ, str(CONFIG))
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in launch_arguments().items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=start_nodes)])
