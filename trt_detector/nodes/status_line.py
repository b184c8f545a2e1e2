"""The overlay's words on device, rate and latency, from the other nodes' diagnostics."""

from __future__ import annotations

import time
from typing import Any

_STALE = 3.0  # seconds


class StatusLine:
    """For one camera. It trusts the nodes that publish its boxes, whatever their names are."""

    def __init__(self, node: Any, camera: str, topics: dict[str, str]) -> None:
        """`topics` holds the topic that each role, such as "detector", publishes."""
        self._node, self._camera = node, node.resolve_topic_name(camera)
        self._topics = topics
        self._publishers: dict[str, list[str]] = {role: [] for role in topics}
        self._heard: dict[str, tuple[float, str]] = {}

    def find_publishers(self) -> None:
        for role, topic in self._topics.items():
            self._publishers[role] = [
                f"{each.node_namespace.rstrip('/')}/{each.node_name}"
                for each in self._node.get_publishers_info_by_topic(topic)
            ]

    def hear(self, diagnostics: Any) -> None:
        for role, names in self._publishers.items():
            subjects = {
                status.name.partition(": ")[2]: {pair.key: pair.value for pair in status.values}
                for status in diagnostics.status
                if status.hardware_id in names
            }
            if "device" in subjects:
                self._heard[role] = time.monotonic(), f"{role} {self._describe(subjects)}"

    def parts(self) -> list[str]:
        heard = (self._heard[role] for role in self._topics if role in self._heard)
        return [text for when, text in heard if time.monotonic() - when < _STALE]

    def _describe(self, subjects: dict[str, dict[str, str]]) -> str:
        node = subjects.pop("device")
        if node.get("state") != "active":
            return node.get("state", "")
        # A lone camera is ours even if that node takes it in another form, such as compressed.
        lone = next(iter(subjects.values())) if len(subjects) == 1 else {}
        camera = subjects.get(self._camera, lone)
        try:
            rate, latency = float(camera["output_hz"]), round(float(camera["latency_ms"]))
        except (KeyError, ValueError):  # The latency is NaN while there are no results.
            return f"{node.get('device', '')} idle"
        return f"{node.get('device', '')} {rate:.1f} Hz {latency} ms"
