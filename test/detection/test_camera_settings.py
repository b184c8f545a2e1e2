"""A camera's settings as people type them, and cameras that share one `Detector`."""

import random

import cv2
import numpy as np
import pytest

from support.tiny_models import patch_scene
from trt_detector import Detector
from trt_detector.core.errors import MisfitError, UsageError
from trt_detector.detection.settings import DetectorSettings

PICTURE, BOXES = patch_scene()  # 256x128; 'red' on the left scores 0.993, and 'blue' 0.982
OPTIONS = {entry.name: entry for entry in DetectorSettings.options() if entry.per_camera}
PAIRS = (("person", 0.2), ("traffic light", 0.6))


@pytest.fixture
def detector(patch_model):
    with Detector(patch_model, "cpu", cameras={"front": {}, "rear": {"classes": "blue"}}) as made:
        yield made


def names(detector, camera=None):
    return [detector.labels[each] for each in detector.detect(PICTURE, camera).class_ids]


def write_mask(path, black_columns, size_hw=(32, 64)):
    mask = np.full(size_hw, 255, np.uint8)
    mask[:, black_columns] = 0
    cv2.imwrite(str(path), mask)
    return path


@pytest.mark.parametrize(
    ("name", "clean", "forms"),
    [
        ("rotation", 270, [-90, "-90", 270.0, " 270 "]),
        ("roi", (0, 8, 64, 32), ["0,8,64,32", "[0, 8, 64, 32]", "(0, 8, 64, 32)", [0, 8, 64, 32]]),
        ("tiles", (3, 2), ["3x2", "3X2", " 3 x 2", [3, 2]]),
        ("tiles", (), ["", "off", False]),
        ("class_thresholds", (), ["", "[]", "{}", {}, [], [""]]),
        (
            "class_thresholds",
            PAIRS,
            [
                "person:0.2,traffic light:0.6",
                " person : .2 , traffic light = 0.6, ",
                "{'person': 0.2, 'traffic light': 0.6}",
                "['person:0.2', 'traffic light:0.6']",
                "('person:0.2', 'traffic light:0.6')",
                ["person: 0.2", "traffic light:0.6"],
                dict(PAIRS),
                [list(pair) for pair in PAIRS],
            ],
        ),
    ],
)
def test_values_as_people_type_them(name, clean, forms):
    entry = OPTIONS[name]
    for form in (*forms, clean, entry.kind.plain(clean)):
        assert entry.parse(form) == clean, form


@pytest.mark.parametrize(
    "typed", ["person", "person:", ":0.5", 0.5, "person:20", "person:0,2", "a:0.1,a:0.2", "a:nan"]
)
def test_wrong_class_thresholds(typed):
    with pytest.raises(UsageError, match=r"`class_thresholds` is .* such as person:0\.2"):
        DetectorSettings(class_thresholds=typed)


def test_any_text_is_refused_or_gives_a_value_that_ros_can_hold_and_give_back():
    chooser, accepted = random.Random(0), 0
    pieces = [*"01,,::= x[]{}()'-", "0.5", "90", "car", "auto", "a:0.25"]
    for _ in range(1500):
        text = "".join(chooser.choices(pieces, k=chooser.randint(1, 6)))
        for entry in (OPTIONS[name] for name in ("class_thresholds", "rotation", "roi", "tiles")):
            try:
                clean = entry.parse(text)
            except UsageError:
                continue
            accepted += 1
            assert entry.parse(entry.kind.plain(clean)) == clean, (entry.name, text)
    assert accepted > 300


def test_a_camera_follows_the_shared_settings_except_for_its_own(detector):
    assert [names(detector, each) for each in ("front", "rear")] == [["red", "blue"], ["blue"]]
    detector.update(class_thresholds={"Blue": 0.99})
    assert [names(detector, each) for each in (None, "front", "rear")] == [["red"], ["red"], []]
    own = {"classes": None, "confidence_threshold": 1, "class_thresholds": "0:0.5"}
    detector.update(cameras={"rear": own, "front": {"class_thresholds": "", "rotation": -90}})
    front, rear = detector.detect_batch([PICTURE] * 2, ["front", "rear"])
    assert (front.xyxy.tolist(), rear.xyxy.tolist()) == (BOXES.tolist(), BOXES[:1].tolist())


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"raer": {}}, "There is no camera 'raer'. Did you mean 'rear'"),
        (
            {"rear": {"class_thresholds": "bleu:0.5"}},
            "Camera rear: `class_thresholds` holds 'bleu'",
        ),
        ({"rear": {"class_thresholds": "red:0.5,0:0.6"}}, "gives 'red' two thresholds"),
        ({"rear": {"rotation": 45}}, "Camera rear: `rotation` is 45"),
        ({"rear": {"device": "gpu"}}, "`device` is no setting of one camera"),
        ({"rear": {"ignore_mask": "nowhere.png"}}, "nowhere.png"),
    ],
)
def test_a_refused_update_changes_nothing(detector, own, cause):
    with pytest.raises(UsageError, match=cause):
        detector.update(own, max_detections=1)
    assert [names(detector, each) for each in ("front", "rear")] == [["red", "blue"], ["blue"]]


def test_each_frame_needs_a_known_camera(detector, patch_model):
    with pytest.raises(UsageError, match="Name one of front, rear"):
        detector.detect(PICTURE, "left")
    with pytest.raises(UsageError, match="one name for each image"):
        detector.detect_batch([PICTURE] * 2, ["rear"])
    with pytest.raises(UsageError, match="not a dictionary"):
        Detector(patch_model, "cpu", cameras=["front", "rear"])
    with pytest.raises(UsageError, match="not a dictionary"):
        detector.update(cameras={"rear": 90})


def test_none_is_the_default_and_a_typo_is_named(detector):
    detector.update(rotation=90, ignore_mask=np.array([[0, 1]]), classes="blue")
    detector.update(rotation=None, ignore_mask=None, classes=None)
    assert (detector.settings.rotation, names(detector)) == (0, ["red", "blue"])
    with pytest.raises(UsageError, match="Did you mean 'rotation'"):
        detector.update(rotaton=90)


@pytest.mark.parametrize("typed", ["0,0,1,1", (0, 0, 1.0, 1.0), (0, 0.5, 1, 0.5)])
def test_a_region_in_fractions_is_refused(typed):
    with pytest.raises(UsageError, match="in the frame's pixels"):
        DetectorSettings(roi=typed)


def test_an_array_is_read_as_a_file_is(detector):
    painted = np.zeros((32, 64, 4), np.uint8)  # black paint on a transparent layer
    painted[:, :32, 3] = 255
    detector.update(ignore_mask=painted)
    assert names(detector) == ["blue"]
    photo = np.random.default_rng(0).integers(0, 256, (32, 64), np.uint8)
    with pytest.raises(UsageError, match="looks like a photo"):
        detector.update(ignore_mask=photo)


def test_a_mask_is_read_again_only_when_it_is_set_again(detector, tmp_path):
    path = write_mask(tmp_path / "mask.png", slice(32))
    detector.update(ignore_mask=path)
    write_mask(path, slice(32, 64))
    detector.update(max_detections=50)
    assert names(detector) == ["blue"]
    detector.update(ignore_mask=path)
    assert names(detector) == ["red"]
    detector.update(ignore_mask=np.array([[False, True]]))
    assert names(detector) == ["blue"]


@pytest.mark.parametrize("own", [{"roi": "200,0,57,64"}, {"ignore_mask": np.eye(9)}])
def test_a_view_that_does_not_suit_the_frame_is_an_error_for_its_camera_alone(detector, own):
    detector.update({"rear": own})
    with pytest.raises(MisfitError, match="256x128 frame"):
        detector.detect(PICTURE, "rear")
    assert names(detector, "front") == ["red", "blue"]


@pytest.mark.parametrize("own", [{"roi": "200,0,57,64"}, {"ignore_mask": np.eye(9)}])
def test_a_change_that_does_not_suit_a_cameras_last_frame_keeps_the_old_view(detector, own):
    assert names(detector, "rear") == ["blue"]
    for change in ({"cameras": {"rear": own}}, own):
        with pytest.raises(UsageError, match=r"Camera rear: .*256x128 frame"):
            detector.update(**change)
    assert names(detector, "rear") == ["blue"]


@pytest.mark.parametrize("roi", ["0,0,128,128", "3,5,61,77"])
def test_a_region_under_the_mask_is_not_an_empty_scene(detector, tmp_path, roi):
    detector.update(ignore_mask=write_mask(tmp_path / "mask.png", slice(32)), roi=roi)
    with pytest.raises(MisfitError, match="black all over the `roi`"):
        detector.detect(PICTURE)
    detector.update(roi="120,0,136,128")
    assert names(detector) == ["blue"]
