"""Exports that shapes alone would misread give the plain export's boxes, or are refused."""

import contextlib
import functools
import json

import numpy as np
import onnx
import pytest
from onnx import helper

from support import exports
from support.boxes import assert_agree, assert_same
from support.dla_graphs import (
    Net,
    anchor_rows,
    features,
    floats,
    ints,
    nms_rows,
    top_k_rows,
    yolov8_table,
    yolox_rows,
)
from support.exports import Surgery
from support.networks import GpuSelector
from support.tiny_models import save
from trt_detector import Detector
from trt_detector.cli.main import main
from trt_detector.core.errors import InferenceError, ModelError
from trt_detector.core.frame import Frame
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.preprocess import place_and_preprocess
from trt_detector.detection.selection import Selection, select
from trt_detector.models.anchors import STANDARD_ANCHORS
from trt_detector.models.checking import verdict
from trt_detector.models.dla.prepare import prepare_for_dla
from trt_detector.models.model import describe_interface, describe_model
from trt_detector.models.onnx.repair import Repairs
from trt_detector.models.options import ModelOptions
from trt_detector.models.stored import options_text

SHAPE, STRIDES = (1, 3, 64, 96), (8, 16, 32)
ANCHORS = np.reshape(STANDARD_ANCHORS["yolov5"], (3, 6)).tolist()
FRAME = Frame.from_array(np.random.RandomState(0).randint(0, 256, (64, 96, 3), np.uint8))


def built(tail, *arguments):
    net = Net(SHAPE)
    outputs = tail(net, *arguments)
    return net.proto(*([outputs] if isinstance(outputs, str) else outputs))


def yolov5(classes=3):
    return built(anchor_rows, ANCHORS, STRIDES, classes)


def yolov8(classes=3):
    return built(yolov8_table, classes)


def raw_maps(net, classes=3):
    return [net.conv(feature, 3 * (5 + classes)) for feature in features(net, STRIDES)]


def activated_maps(net):
    return list(map(net.Sigmoid, raw_maps(net)))


def logit_rows(net):
    maps = [net.Reshape(tensor, ints(1, 3, 8, -1)) for tensor in raw_maps(net)]
    rows = [net.Reshape(net.Transpose(each, perm=[0, 1, 3, 2]), ints(1, -1, 8)) for each in maps]
    return net.Concat(*rows, axis=1)


def undecoded_rows(net):
    return net.Sigmoid(logit_rows(net))


def v8_maps(net, joined, landmarks=False):
    levels = [[net.conv(each, count) for count in (64, 2, 15)] for each in features(net, STRIDES)]
    levels = [level[: 2 + landmarks] for level in levels]
    if joined:
        return [net.Concat(*level, axis=1) for level in levels]
    return [each for level in levels for each in level]


def load(proto, **options):
    return describe_model(proto, "m.onnx", ModelOptions(**options))


def selection_for(model):
    return Selection(0.25, 0.45, 30, (True,) * len(model.labels))


def detect(model):
    found = CpuBackend(model).detect(FRAME, selection_for(model))
    assert len(found) > 3
    return found


def outputs_of(model):
    return CpuBackend(model).infer(place_and_preprocess(FRAME, model.input, model.preprocessing))


def as_engine_file(model):
    """An engine shows no graph, so all that was worked out must be in its stored options."""
    empty = onnx.ModelProto()
    helper.set_model_props(empty, {"trt_detector": options_text(model.as_options())})
    return describe_interface(empty, "m.engine", model.input, model.head.outputs, ModelOptions())


@functools.lru_cache(maxsize=None)
def loaded(plain):
    return load(plain())


def with_all(*changes):
    def change(proto):
        return functools.reduce(lambda changed, each: each(changed), changes, proto)

    change.__name__ = " + ".join(each.__name__ for each in changes)
    return change


COMBINED = {
    yolov5: with_all(exports.logit_scores, exports.landmarks_first, exports.transposed),
    yolov8: with_all(exports.landmarks_last, exports.unit_corners_with_y_first),
}
EXPORTS = {
    f"{plain.__name__}, {change.__name__}": (
        lambda plain=plain: loaded(plain),
        # These landmarks are copies of the box's centre, which no raw head would make.
        lambda plain=plain, change=change: load(
            change(plain()), task="detect" if "landmarks" in change.__name__ else "auto"
        ),
    )
    for plain in (yolov5, yolov8)
    for change in (*exports.SAME_BOXES, COMBINED[plain])
}
for tail in (activated_maps, logit_rows, undecoded_rows):
    EXPORTS[f"yolov5, {tail.__name__}"] = (
        lambda: load(built(raw_maps), anchors="yolov5"),
        lambda tail=tail: load(built(tail), anchors="yolov5"),
    )
for landmarks in (False, True):
    EXPORTS[f"yolov8, joined maps{' with landmarks' * landmarks}"] = (
        lambda: load(built(v8_maps, False), head="yolov8_raw"),
        lambda landmarks=landmarks: load(built(v8_maps, True, landmarks)),
    )
for plain, classes in [(yolov5, 1), (yolov8, 1), (yolov8, 2)]:
    EXPORTS[f"{plain.__name__}, deepstream, {classes} classes"] = (
        lambda plain=plain, classes=classes: load(plain(classes)),
        lambda plain=plain, classes=classes: load(exports.deepstream(plain(classes))),
    )


@pytest.mark.parametrize("name", EXPORTS)
def test_each_form_is_read_rightly_also_when_prepared_or_built(name):
    plain, model = (make() for make in EXPORTS[name])
    assert model.labels == plain.labels
    expected = detect(plain)
    assert_same(detect(model), expected)
    assert_same(detect(prepare_for_dla(model).model), expected)

    engine, outputs = as_engine_file(model), outputs_of(model)
    assert engine.preprocessing == model.preprocessing
    assert_same(*(select(m.head, outputs, selection_for(m)) for m in (engine, model)))


@pytest.mark.parametrize(
    "name",  # Each costs a compilation, so forms are combined.
    [
        "yolov5, logit_scores + landmarks_first + transposed",
        "yolov5, activated_maps",
        "yolov5, undecoded_rows",
        "yolov8, landmarks_last + unit_corners_with_y_first",
        "yolov8, deepstream",
        "yolov8, deepstream_split",
        "yolov8, joined maps with landmarks",
    ],
)
def test_the_gpu_reads_each_form_as_the_cpu_does(gpu, name):
    model = EXPORTS[name][1]()
    outputs, selection = outputs_of(model), selection_for(model)
    with contextlib.closing(GpuSelector(gpu, model.head)) as on_gpu:
        assert_same(on_gpu(outputs, selection), select(model.head, outputs, selection))


@pytest.mark.parametrize("device", ["gpu", "dla:0"])
def test_an_engine_file_keeps_what_was_worked_out(jetson, tmp_path, device):
    tensorrt = jetson()
    proto = exports.one_channel(exports.scaling_its_pixels(exports.unit_boxes(yolov8())))
    path, engine = save(proto, tmp_path), str(tmp_path / "m.engine")
    assert main(["build", path, "--device", device, "-o", engine]) == 0
    assert len(tensorrt.builds) == 1  # The first engine passed its verification.
    with Detector(path, "cpu") as cpu, Detector(engine, device) as built:
        assert_agree(built.detect(FRAME), cpu.detect(FRAME))


def test_a_bare_engine_with_landmarks_from_0_to_1_is_refused_or_read_rightly(jetson, tmp_path):
    jetson()
    path, engine = save(exports.unit_landmarks(yolov5()), tmp_path), str(tmp_path / "m.engine")
    assert main(["build", path, "--device", "gpu", "-o", engine]) == 0
    (tmp_path / "m.engine.json").unlink()
    with pytest.raises(ModelError, match="move with their box"):
        Detector(engine, pixel_std=255)
    settings = {"class_columns": "5,7", "pixel_std": 255}
    with Detector(engine, **settings) as built, Detector(path, "cpu", task="detect") as cpu:
        assert_agree(built.detect(FRAME), cpu.detect(FRAME))


def test_a_score_above_1_fails_the_frame_where_loading_could_not_check(gpu):
    model = load(exports.landmarks_first(yolov5()))
    outputs, image = outputs_of(model), model.input
    engine = describe_interface(onnx.ModelProto(), "", image, model.head.outputs, ModelOptions())
    with contextlib.closing(GpuSelector(gpu, engine.head)) as on_gpu:
        for run in (on_gpu, lambda *arguments: select(engine.head, *arguments)):
            with pytest.raises(InferenceError, match="score above 1"):
                run(outputs, selection_for(engine))


def test_a_yolox_keeps_its_pixels_behind_another_exporters_outputs():
    def decoded(net):
        rows = yolox_rows(net, 3)
        grids = [np.mgrid[: 64 // s, : 96 // s][::-1].reshape(2, -1).T for s in STRIDES]
        strides = floats(*np.repeat(STRIDES, list(map(len, grids))))[:, None]
        centres = net.Mul(net.Add(net.cut(rows, 2, 0, 2), np.vstack(grids).astype("f4")), strides)
        sizes = net.Mul(net.Exp(net.cut(rows, 2, 2, 4)), strides)
        return net.Concat(centres, sizes, net.cut(rows, 2, 4), axis=2)

    model = load(exports.deepstream(built(decoded)))
    assert model.head.name == "deepstream"
    assert model.preprocessing == load(built(yolox_rows, 3)).preprocessing


def times(boxes, scores):
    def change(proto):
        cut = Surgery(proto)
        return cut.give_table(cut("Mul", cut.boxes, [boxes]), cut("Mul", cut.scores, [scores]))

    return change


def with_angle(proto):
    cut = Surgery(proto)
    return cut.give_table(cut.rows, cut("Mul", cut("Sub", cut.columns(4, 5), [0.25]), [np.pi]))


def with_a_second_sigmoid(proto):
    cut = Surgery(proto)
    return cut.give_table(cut.boxes, cut("Sigmoid", cut.scores))


def with_class_numbers(proto):
    cut = Surgery(proto)
    return cut.give_table(cut.corners(), *cut.best())


def with_shared_int8_step(proto):
    cut, step = Surgery(proto), (np.float32(2.86), np.uint8(0))
    return cut.give_table(cut("DequantizeLinear", cut("QuantizeLinear", cut.rows, *step), *step))


def with_dead_scores(proto):
    for weight in proto.graph.initializer:
        if list(weight.dims) == [3, 8, 1, 1]:
            weight.raw_data = bytes(len(weight.raw_data))
    return proto


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (times(1.0, 0.0), "best score is 0 whatever the picture"),
        (with_dead_scores, "whatever the picture"),
        (times(1.0, 100.0), "scores reach 9"),
        (times(3.0, 1.0), "boxes do not follow"),
        (with_a_second_sigmoid, "even where it sees nothing"),
        (with_angle, "scores reach 1.9"),
        (with_class_numbers, "fit no `head`"),
    ],
)
def test_senseless_outputs_are_refused_and_no_head_is_suggested(change, cause):
    with pytest.raises(ModelError, match=cause) as refusal:
        load(change(yolov8()))
    assert "`head`" not in refusal.value.fix


def test_an_int8_step_that_was_not_repaired_is_named(monkeypatch):
    monkeypatch.setattr("trt_detector.models.model.repair", lambda proto: Repairs())
    with pytest.raises(ModelError, match=r"share an INT8 step.* all 0\. Use its float export"):
        load(with_shared_int8_step(yolov8()))


@pytest.mark.parametrize(
    ("proto", "named", "right"),
    [
        (yolov5, "yolov5_undecoded", "yolov5 or yolov8"),
        (lambda: built(undecoded_rows), "yolov5", "yolov5_undecoded"),
        (lambda: exports.deepstream(yolov5()), "yolov5", "deepstream"),
        (lambda: built(v8_maps, True), "yolov5_raw", "yolov8_joined"),
    ],
)
def test_a_wrong_head_is_refused_with_those_that_pass(proto, named, right):
    with pytest.raises(ModelError) as refusal:
        load(proto(), head=named, anchors="yolov5")
    assert refusal.value.fix == f"Set `head` to {right}, if it is that."


@pytest.mark.parametrize("tail", [raw_maps, undecoded_rows])
def test_anchors_are_not_guessed_for_custom_classes(tail):
    with pytest.raises(ModelError, match=r"do not say their anchors.*Set `anchors`"):
        load(built(tail))


def test_eighty_classes_do_not_suffice_for_the_standard_anchors():
    with pytest.raises(ModelError, match=r"test shapes.*Set `anchors`"):
        load(built(raw_maps, 80))
    custom = built(raw_maps, 80)
    helper.set_model_props(custom, {"names": str([f"part {index}" for index in range(80)])})
    with pytest.raises(ModelError, match=r"other classes.*Set `anchors`"):
        load(custom)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("tail", [nms_rows, lambda net, classes: top_k_rows(net, classes, 16)])
def test_final_boxes_need_a_label_for_each_class_and_no_more(tail, count):
    assert len(load(built(tail, 3), labels="a,b,c").labels) == 3
    with pytest.raises(ModelError, match=f"gives 3 classes, but there are {count} names"):
        load(built(tail, 3), labels=list("abcd"[:count]))


def test_labels_may_translate_the_models_names_but_not_reorder_them():
    def labelled(labels):
        proto = yolov8()
        helper.set_model_props(proto, {"names": "['cat', 'dog', 'bird']"})
        return load(proto, labels=labels).labels

    assert labelled("chat,chien,oiseau") == ("chat", "chien", "oiseau")
    with pytest.raises(ModelError, match="calls class 0 'dog'"):
        labelled("dog,cat,bird")


def test_a_setting_wins_over_the_probes():
    model = load(exports.taking_bgr_bytes(yolov8()), pixel_std=2, channel_order="rgb")
    assert (model.preprocessing.pixel_std[0], model.preprocessing.channel_order) == (2, "rgb")
    model = load(exports.landmarks_last(yolov8()), class_columns="4,5")
    assert len(model.labels) == 2


def test_a_model_that_onnx_runtime_cannot_run_is_read_by_its_shapes():
    proto = exports.with_input(yolov8(), lambda make, image: make("Odd", image, domain="TRT"))
    proto.opset_import.append(helper.make_opsetid("TRT", 1))
    proto.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(1, (1, 7, 126)))
    assert load(proto).head.name == "yolov8"


def test_the_verdict_is_cached_for_that_model_and_those_settings(empty_cache, monkeypatch):
    first = load(exports.unit_boxes(yolov8()))
    (entry,) = (empty_cache / "checks").iterdir()
    assert json.loads(entry.read_text().splitlines()[0])["made_from"]["format"] == 4
    monkeypatch.setattr(verdict, "Probe", None)
    assert load(exports.unit_boxes(yolov8())).as_options() == first.as_options()
    for proto, options in [(yolov8(), {}), (exports.unit_boxes(yolov8()), {"head": "yolov8"})]:
        with pytest.raises(TypeError, match="not callable"):
            load(proto, **options)


def test_loading_needs_no_writable_cache(empty_cache):
    empty_cache.write_text("a file, so that nothing can be made below it")
    assert load(exports.unit_boxes(yolov8())).head.form.box_range == (1, 1)


def test_stored_options_have_format_2_only_where_they_need_it():
    models = load(yolov8()), load(exports.unit_boxes(yolov8()))
    assert [json.loads(options_text(each.as_options()))["format"] for each in models] == [1, 2]
