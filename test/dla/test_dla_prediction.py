import numpy as np
import pytest
from onnx import TensorProto, helper

from support.dla_graphs import Net, floats, ints
from trt_detector.models.dla.pieces import dla_pieces
from trt_detector.models.dla.prediction import predict
from trt_detector.models.dla.rules import dla_rules


def ones(*shape):
    return np.ones(shape, np.float32)


def predicted(layer, shape=(1, 3, 32, 48)):
    """Predict for a model with `layer` in a branch whose result is only averaged."""
    net = Net(shape)
    result = layer(net, net.conv(net.input, 8))
    mean = net.ReduceMean(net.Cast(result, to=TensorProto.FLOAT), keepdims=0)
    return predict(net.raw_model(net.Add(net.conv(net.input, 8, 2, 2), mean), channels=8))


def reasons(prediction, op_type):
    return [layer.reason for layer in prediction.gpu_layers if layer.op_type == op_type]


def scaled(net, tensor, scale, **modes):
    return net.Resize(tensor, "", floats(1, 1, scale, 1), **modes)


def flat(net, tensor, *shape):
    return net.Reshape(tensor, ints(*shape))


# The operator, a layer just within a limit, one just outside it, and the reason for that.
LIMITS = [
    ("Conv", lambda n, x, v: n.conv(x, 1, v), 32, 33, "kernel is 33, not 1 to 32"),
    ("Conv", lambda n, x, v: n.conv(x, 1, 1, v), 8, 9, "stride is 9"),
    ("Conv", lambda n, x, v: n.conv(x, 1, dilations=[1, v]), 32, 33, "dilation is 33"),
    ("Conv", lambda n, x, v: n.conv(x, 1, 3, pads=[0, 0, 0, v]), 2, 3, "not less than its kernel"),
    ("Conv", lambda n, x, v: n.conv(x, v, 1, 8), 8192, 8193, "side is 8193"),
    ("Conv", lambda n, x, v: n.conv(n.conv(x, v), 1, 7), 668, 669, "buffer banks is 17"),
    (
        "ConvTranspose",
        lambda n, x, v: n.ConvTranspose(x, ones(8, 2, 2, 2), strides=[2, 2], pads=[v] * 4),
        *(0, 1, "padding is 1, not 0"),
    ),
    ("MaxPool", lambda n, x, v: n.MaxPool(x, kernel_shape=[2, v]), 8, 9, "window is 9"),
    (
        "MaxPool",
        lambda n, x, v: n.MaxPool(x, kernel_shape=[2, 2], strides=[v, 1]),
        *(16, 17, "stride is 17"),
    ),
    (
        "MaxPool",
        lambda n, x, v: n.MaxPool(x, kernel_shape=[v, v], strides=[2, 2], ceil_mode=1),
        *(2, 3, "rounds"),
    ),
    ("Clip", lambda n, x, v: n.Clip(x, *map(np.asarray, floats(0, v))), 127, 128, "upper bound"),
    ("Clip", lambda n, x, v: n.Clip(x, *map(np.asarray, floats(v, 6))), 0, -1, "lower bound"),
    ("Mul", lambda n, x, v: n.Mul(x, ones(*v)), (8, 1, 1), (48,), "broadcasts"),
    ("Mul", lambda n, x, v: n.Mul(x, n.conv(x, v)), 8, 1, "broadcasts"),
    ("Concat", lambda n, x, v: n.Concat(x, n.Relu(x), axis=v), -3, 2, "axis is 2, not 1"),
    ("Resize", scaled, 32, 33, "nearest scale is 33"),
    ("Resize", scaled, 2, 1.5, "whole numbers"),
    ("Resize", lambda n, x, v: scaled(n, x, v, mode="linear"), 4, 5, "linear scale is 5"),
    ("Resize", lambda n, x, v: scaled(n, x, 2, mode=v), "linear", "cubic", "cubic"),
    ("Slice", lambda n, x, v: n.cut(x, 3, 1, step=v), 1, 2, "step is 2"),
    ("Slice", lambda n, x, v: n.cut(flat(n, x, 2, 4, 32, 48), v, 1), 1, 0, "batch"),
    ("Relu", lambda n, x, v: n.Relu(flat(n, x, *v)), (1, 8, 1, -1), (1, 8, -1), "3 dimensions"),
    ("Relu", lambda n, x, v: n.Relu(flat(n, x, v, 1, 1, -1)), 4096, 6144, "batch is 6144"),
    ("Abs", lambda n, x, v: n.Abs(n.Cast(x, to=v)), 1, TensorProto.INT32, "floating-point"),
]
ORIN_LIMITS = [
    ("Softmax", lambda n, x, v: n.Softmax(flat(n, x, 1, 1, -1, v)), 1024, 1536, "length is 1536"),
    ("Transpose", lambda n, x, v: n.Transpose(x, perm=v), [0, 2, 3, 1], [1, 0, 2, 3], "batch"),
    (
        "Reshape",
        lambda n, x, v: flat(n, n.cut(x, 1, 4) if v else x, 1, 1, -1, 48),
        *(False, True, "adjoins"),
    ),
    (
        "MatMul",
        lambda n, x, v: n.MatMul(x, flat(n, x, 1, 8, 48, 32) if v else ones(48, 4)),
        *(False, True, "first input"),
    ),
]


@pytest.mark.parametrize("case", LIMITS + ORIN_LIMITS, ids=lambda case: f"{case[0]}: {case[-1]}")
def test_each_limit_lies_where_it_is_documented(case):
    op_type, layer, inside, outside, reason = case
    taken = predicted(lambda net, tensor: layer(net, tensor, inside))
    assert not reasons(taken["orin"], op_type)
    on_xavier = [] if case in LIMITS else ["documented for Orin only"]
    assert reasons(taken["xavier"], op_type) == on_xavier
    for prediction in predicted(lambda net, tensor: layer(net, tensor, outside)).values():
        assert any(reason in given for given in reasons(prediction, op_type))


def test_xavier_must_count_an_average_pools_padding():
    found = predicted(lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4))
    assert reasons(found["xavier"], "AveragePool")
    assert not reasons(found["orin"], "AveragePool")


def test_the_share_counts_multiply_adds():
    net = Net()
    wide_stride = net.conv(net.input, 8, 16, 16, pads=[0] * 4)
    prediction = predict(net.raw_model(wide_stride))["orin"]
    assert prediction.dla_share == pytest.approx(7 * 8 / (7 * 8 + 8 * 3 * 16 * 16))
    assert prediction.layer_count == 2


@pytest.mark.parametrize(("pieces", "noted"), [(16, False), (17, True)])
def test_too_many_pieces_are_noted(pieces, noted):
    net = Net()
    tensor = net.conv(net.input, 8, 2, 2)
    for _ in range(pieces - 1):
        tensor = net.Relu(net.Softplus(tensor))
    prediction = predict(net.raw_model(tensor))["orin"]
    assert (prediction.piece_count, bool(prediction.notes)) == (pieces, noted)


@pytest.mark.parametrize(
    ("layers", "pieces"),
    [
        ("", []),
        ("A:x b:A", ["A"]),
        ("A:x B:A C:A D:BC", ["ABCD"]),
        ("A:x b:A C:Ab", ["A", "C"]),  # A and C touch, but C waits for the GPU.
        ("A:x b:A C:A D:bC", ["AC", "D"]),
        ("a:x B:a C:a d:BC", ["B", "C"]),
    ],
)
def test_pieces_are_connected_and_never_wait_for_themselves(layers, pieces):
    """Capitals are on the DLA, and each layer's inputs follow its colon."""
    nodes = [helper.make_node("Op", list(text[2:]), [text[0]]) for text in layers.split()]
    found = dla_pieces(nodes, [node.output[0].isupper() for node in nodes])
    assert ["".join(node.output[0] for node in piece) for piece in found] == pieces


def test_every_rule_names_known_sources_and_boards():
    rules = dla_rules()
    for rule in rules.by_name.values():
        assert rule.sources
        assert set(rule.sources) <= set(rules.sources)
        assert set(rule.boards) <= set(rules.boards)
