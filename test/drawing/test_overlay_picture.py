"""What the overlay puts on a frame."""

import numpy as np
import pytest

from trt_detector import Detections
from trt_detector.drawing.arrows import Arrows
from trt_detector.drawing.boxes import Mark, class_colour, draw_boxes
from trt_detector.drawing.overlay import draw_overlay
from trt_detector.drawing.text import drawable

MARK = Mark((200, 200, 300, 400), 2, "cat", 0.5, "7")


def grey(width=640, height=480):
    picture = np.full((height, width, 3), 128, np.uint8)
    picture.flags.writeable = False
    return picture


def extent(picture):
    """Return the left, top, right and bottom of what is drawn."""
    rows, columns = np.nonzero((picture != 128).any(axis=2))
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()])


def test_nothing_to_draw_gives_a_copy():
    np.testing.assert_array_equal(draw_overlay(grey(), [], []), grey())


def test_a_box_has_its_classs_colour():
    found = Detections(np.array([MARK.xyxy], np.float32), np.ones(1), np.array([2]))
    for picture in (draw_overlay(grey(), [MARK], []), draw_boxes(grey(), found, "abc")):
        assert tuple(picture[300, 200]) == tuple(picture[400, 250]) == class_colour(2)
        assert tuple(picture[300, 250]) == (128, 128, 128)
    assert len({class_colour(index) for index in range(80)}) == 80


@pytest.mark.parametrize(
    "change", [{"name": "dog"}, {"score": 0.9}, {"track_id": "8"}, {"arrow": (30, 0)}]
)
def test_each_fact_shows(change):
    plain, changed = (draw_overlay(grey(), [m], []) for m in (MARK, MARK._replace(**change)))
    assert not np.array_equal(plain, changed)


@pytest.mark.parametrize("height", [480, 1080, 2160])
def test_text_takes_the_same_share_of_any_picture(height):
    picture = draw_overlay(grey(height * 16 // 9, height), [], ["detector gpu 30.0 Hz 5 ms"])
    text_rows = (picture > 160).all(axis=2).any(axis=1).sum()
    assert 0.018 < text_rows / height < 0.04


def test_a_narrow_picture_keeps_the_whole_status():
    parts = ["detector dla:0 30.0 Hz 5 ms", "flow gpu 30.0 Hz 5 ms"]
    picture = draw_overlay(grey(160, 120), [], parts)
    assert (picture[:, -2:] <= 128).all()
    assert extent(picture)[1] < extent(draw_overlay(grey(160, 120), [], parts[:1]))[1]


def test_the_small_form_is_drawn_after_shrinking():
    large = MARK._replace(xyxy=np.multiply(MARK.xyxy, 4))
    small = draw_overlay(grey(2560, 1920), [large], ["gpu"], longest_side=640)
    np.testing.assert_array_equal(small, draw_overlay(grey(), [MARK], ["gpu"], longest_side=999))


def test_captions_of_neighbours_do_not_cover_each_other():
    best, other = MARK._replace(score=0.9), MARK._replace(xyxy=(210, 200, 310, 400), class_id=5)
    alone, both = (draw_overlay(grey(), marks, []) for marks in ([best], [other, best]))
    top = extent(alone)[1]
    np.testing.assert_array_equal(both[top + 1 : 198, 200:290], alone[top + 1 : 198, 200:290])
    assert extent(both)[1] < top - 10


@pytest.mark.parametrize("name", ["", "a\0b\n", "人", "\ud800", "\ufdfa" * 50, "x" * 10**5])
def test_any_text_is_safe(name):
    text = drawable(name)
    assert len(text) <= 40
    assert all(" " <= letter <= "~" for letter in text)
    picture = draw_overlay(grey(), [MARK._replace(name=name, track_id=name)], [name])
    assert tuple(picture[300, 200]) == class_colour(2)


def test_accents_are_dropped():
    assert drawable("v\u00e9lo") == "velo"


@pytest.mark.parametrize("size_wh", [(1, 1), (3000, 2), (640, 480)])
def test_wild_boxes_are_safe(size_wh):
    boxes = [
        (np.nan, 0, 9, 9),
        (-1e30, -1e30, 1e30, np.inf),
        (5e3, 5e3, 1e12, 1e12),
        (-90, 0, -9, 9),
    ]
    marks = [MARK._replace(xyxy=box, arrow=(1e20, 0)) for box in boxes]
    assert (draw_overlay(grey(*size_wh), marks, [], longest_side=640) == 128).all()


def test_an_arrow_shows_half_a_second_of_its_own_tracks_motion():
    arrows = Arrows()

    def arrows_at(stamp, left):
        marks = [MARK._replace(xyxy=(left, 0, left + 9, 9), track_id=name) for name in ("1", "")]
        return [mark.arrow for mark in arrows.add_to(marks, stamp)]

    assert arrows_at(5.0, 0) == [(0, 0), (0, 0)]
    assert arrows_at(5.25, 10) == [(20, 0), (0, 0)]
    assert arrows_at(1.0, 300) == [(0, 0), (0, 0)]  # The bag has looped.
