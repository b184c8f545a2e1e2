"""The YOLOv4-tiny architecture, so that its released weights need no .cfg file."""

from __future__ import annotations

_ANCHORS = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319"


def yolov4_tiny_cfg() -> str:
    """Return the network for COCO's 80 classes at 416x416, in .cfg syntax."""
    sections = [_section("net", width=416, height=416, channels=3)]
    sections += [_conv(32, 3, stride=2), _conv(64, 3, stride=2)]
    for filters in (64, 128, 256):
        sections += _cross_stage_block(filters)
    sections += [_conv(512, 3), _conv(256, 1), *_head(512, mask="3,4,5")]
    # Layer 23 is the last block's 1x1 convolution.
    sections += [_route("-4"), _conv(128, 1), _section("upsample", stride=2), _route("-1,23")]
    # The release was trained with this mask, which skips anchor 0.
    sections += _head(256, mask="1,2,3")
    return "".join(sections)


def _cross_stage_block(filters: int) -> list[str]:
    return [
        _conv(filters, 3),
        _route("-1", groups=2, group_id=1),
        _conv(filters // 2, 3),
        _conv(filters // 2, 3),
        _route("-1,-2"),
        _conv(filters, 1),
        _route("-6,-1"),
        _section("maxpool", size=2, stride=2),
    ]


def _head(filters: int, mask: str) -> list[str]:
    return [
        _conv(filters, 3),
        _section("convolutional", filters=3 * (5 + 80), size=1, activation="linear"),
        _section("yolo", anchors=_ANCHORS, num=6, mask=mask, classes=80, scale_x_y=1.05),
    ]


def _conv(filters: int, size: int, stride: int = 1) -> str:
    shape = {"filters": filters, "size": size, "stride": stride}
    return _section("convolutional", **shape, pad=1, batch_normalize=1, activation="leaky")


def _route(layers: str, **keys: int) -> str:
    return _section("route", layers=layers, **keys)


def _section(kind: str, **keys: object) -> str:
    return f"[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())
