"""Reads an ONNX file, and the metadata that exporters leave in it."""

from __future__ import annotations

import ast
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from trt_detector.core.errors import ModelError, one_line
from trt_detector.core.files import read_bytes, user_path

MAX_MODEL_BYTES = 1 << 30
_LONGEST_LITERAL = 1 << 20


def read_onnx(path: str) -> onnx.ModelProto:
    content = read_bytes(path, "model", MAX_MODEL_BYTES)
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError:
        proto = None
    if proto is None or not (proto.graph.node and proto.graph.output and proto.opset_import):
        raise ModelError(f"{path} is not an ONNX model: {diagnose(content)}.")
    try:
        onnx.load_external_data_for_model(proto, str(user_path(path).parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"Cannot read the weights that {path} keeps in another file: {one_line(error)}. "
            "Put that file beside it."
        ) from None
    return proto


def diagnose(content: bytes) -> str:
    start = content[:100].lstrip().lower()
    if not content:
        return "it is empty. Download or export it again"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`"
    if start.startswith(b"<"):
        return "it is a web page. Download the raw file"
    if start.startswith(b"pk\x03\x04"):
        return "it is a zip archive or a PyTorch checkpoint. Export it to ONNX"
    return "it is cut short or in another format. Download or export it again"


def metadata_of(proto: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def literal(text: str | None) -> Any:
    """Read a value that an exporter wrote with `str()`, or return None. Nothing is run."""
    if not isinstance(text, str) or len(text) > _LONGEST_LITERAL:
        return None
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
