"""Finding a model's files, and weights that do not fit."""

import re
import struct

import pytest

from support.darknet_networks import tiny, write_model
from trt_detector.core.errors import ModelError
from trt_detector.models.model import load_model
from trt_detector.models.options import ModelOptions


@pytest.fixture
def weights(tmp_path):
    return write_model(tmp_path, tiny())


@pytest.mark.parametrize("ending", ["", "_best", "_final", "_last", "_ema", "_10000"])
def test_either_file_finds_the_other_and_the_names(weights, ending):
    weights.with_suffix(".names").write_text("cone\nbarrel\n")
    checkpoint = weights.rename(weights.with_name(f"model{ending}.weights"))
    by_weights, by_cfg = load_model(str(checkpoint)), load_model(str(weights.with_suffix(".cfg")))
    assert by_weights.proto == by_cfg.proto
    assert by_weights.labels == ("cone", "barrel")


def test_a_cfg_of_the_whole_stem_wins(tmp_path, weights):
    assert len(load_model(str(write_model(tmp_path, tiny(classes=5), "model_608"))).labels) == 5


@pytest.mark.parametrize(
    ("chosen", "others"),
    [("", ["_best"]), ("_best", ["_last", "_final", "_9000"]), ("_10000", ["_9000", "_other"])],
)
def test_a_cfg_takes_the_best_checkpoint(weights, chosen, others):
    weights.rename(weights.with_name(f"model{chosen}.weights"))
    for ending in others:
        weights.with_name(f"model{ending}.weights").write_bytes(b"")
    assert load_model(str(weights.with_suffix(".cfg"))).labels == ("0", "1")


def test_a_missing_file_is_named(weights):
    cfg = weights.with_suffix(".cfg")
    with pytest.raises(ModelError, match=r"other\.weights: it is not a file"):
        load_model(str(weights.with_name("other.weights")))
    moved = weights.rename(weights.with_name("other_best.weights"))
    with pytest.raises(ModelError, match=r"beside it as other_best\.cfg or other\.cfg"):
        load_model(str(moved))
    with pytest.raises(ModelError, match=r"beside it as model\.weights"):
        load_model(str(cfg))


def test_labels_override_a_names_file_that_does_not_fit(weights):
    weights.with_suffix(".names").write_text("a\nb\nc\n")
    with pytest.raises(ModelError, match=r"model\.names has 3 names, but .* `classes=2`"):
        load_model(str(weights))
    assert load_model(str(weights), ModelOptions(labels=["x", "y"])).labels == ("x", "y")


@pytest.mark.parametrize(("classes", "side"), [(1, "shorter"), (9, "longer")])
def test_weights_for_another_class_count_are_recognised(tmp_path, classes, side):
    weights = write_model(tmp_path, tiny(classes))
    weights.with_suffix(".cfg").write_text(tiny(2))
    fix = rf"{side} .* fits `classes={classes}`, not 2.* `filters={2 * (5 + classes)}`"
    with pytest.raises(ModelError, match=fix):
        load_model(str(weights))


def with_value(index, value):
    at = 20 + 4 * index
    return lambda content: content[:at] + struct.pack("<f", value) + content[at + 4 :]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: content[:18], "shorter"),
        (lambda content: content[:-1001], "1,001 bytes shorter"),
        (lambda content: content[:-4], "It is cut short"),
        (lambda content: content + bytes(4), "4 bytes longer"),
        (lambda content: b"\n<!DOCTYPE html><html>Sign in</html>", "a web page"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda content: b"PK\x03\x04" + content[4:], "PyTorch"),
        (with_value(40, float("nan")), "layer in line 7"),
        (with_value(3 * 8, -1), "negative variance"),
    ],
)
def test_damaged_weights_are_explained(weights, damage, words):
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(ModelError, match=rf"^{re.escape(str(weights))} .*{re.escape(words)}.*\Z"):
        load_model(str(weights))
