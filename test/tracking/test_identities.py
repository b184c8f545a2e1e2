"""Who keeps an id: objects that hide, meet, look alike or change their class."""

import numpy as np
import pytest

from trt_detector import Detections, Tracker
from trt_detector.tracking.matching import assign, match, pairs_within

pytestmark = pytest.mark.filterwarnings("error")
RED, BLUE, GREEN = (40, 40, 200), (200, 90, 40), (20, 60, 20)
PERSON, BICYCLE, CAR, TRUCK, CHAIR = 0, 1, 2, 7, 56


class Street:
    """Shows a tracker upright objects of one colour each, without flow."""

    def __init__(self, rate=10, is_grey=False, **settings):
        self.tracker, self.rate, self.is_grey, self.frame = Tracker(**settings), rate, is_grey, 0

    def show(self, *objects, gain=1.0):
        """Each object is its left side and its colour. Return the ids from left to right."""
        bgr = np.full((120, 640, 3), 128, np.uint8)
        for left, colour in objects:
            bgr[20:100, round(left) : round(left) + 30] = colour
        bgr = (bgr * gain).astype(np.uint8)
        boxes = [([left, 20, left + 30, 100], PERSON, 0.9) for left, _ in objects]
        tracks = self.report(*boxes, image=bgr[:, :, 2] if self.is_grey else bgr)
        return tracks.ids[np.argsort(tracks.xyxy[:, 0])].tolist()

    def report(self, *boxes, image=None):
        """Each box is its corners, class and score."""
        xyxy, class_ids, scores = map(np.array, zip(*boxes)) if boxes else [np.zeros(0)] * 3
        self.frame += 1
        self.tracker.advance(None, self.frame / self.rate, image)
        found = Detections(xyxy.reshape(-1, 4), scores, class_ids)
        return self.tracker.correct(found, self.frame / self.rate)


@pytest.mark.parametrize("rate", [5, 30])
@pytest.mark.parametrize(
    ("seconds", "colour", "is_grey", "expected"),
    [
        (4, RED, False, 1),
        (6, RED, False, 2),
        (1, BLUE, False, 2),
        (4, RED, True, 1),
        (1, BLUE, True, 2),
    ],
)
def test_who_comes_out_of_hiding_keeps_the_id_only_if_it_is_the_same(
    rate, seconds, colour, is_grey, expected
):
    street = Street(rate, is_grey)
    for frame in range(rate):
        street.show((20 + 60 * frame / rate, RED))
    assert not any(street.show() for _ in range(seconds * rate))
    assert street.show((80 + 60 * seconds, colour)) == [expected]


@pytest.mark.parametrize(
    ("speed", "trousers", "expected"), [(0, RED, 1), (0, BLUE, 2), (4, BLUE, 1)]
)
def test_the_spot_where_one_vanished_does_not_outweigh_other_looks(speed, trousers, expected):
    """Who walks on behind something and comes out on time may be half hidden by it."""
    street = Street()
    for step in range(10):
        street.show((200 + speed * step, RED))
    for _ in range(9):
        street.show()
    left, bgr = 200 + speed * 19, np.full((120, 640, 3), RED, np.uint8)
    bgr[72:] = trousers
    tracks = street.report(([left, 20, left + 30, 100], PERSON, 0.9), image=bgr)
    assert tracks.ids.tolist() == [expected]


def test_two_who_meet_out_of_sight_and_turn_back_keep_their_ids():
    street = Street()
    for step in range(10):
        street.show((240 + 4 * step, RED), (360 - 4 * step, BLUE))
    for _ in range(10):
        street.show()
    assert street.show((280, RED), (320, BLUE)) == [1, 2]


@pytest.mark.parametrize(("colours", "expected"), [((RED, RED), 3), ((BLUE, RED), 2)])
def test_a_box_that_either_of_two_might_own_gets_a_new_id(colours, expected):
    street = Street()
    for _ in range(10):
        street.show(*zip((280, 320), colours))
    for _ in range(20):
        street.show()
    assert street.show((300, RED)) == [expected]


def test_a_change_of_light_ends_no_track():
    street = Street()
    ids = [street.show((200, RED), (260, GREEN), gain=gain) for gain in [1] * 10 + [0.4] * 10]
    assert ids == [[1, 2]] * 20


def test_a_late_result_is_compared_with_its_own_frames_picture():
    street = Street()
    for _ in range(10):
        street.show((200, RED))
    street.show()
    bgr = np.full((120, 640, 3), RED, np.uint8)
    for stamp, colour in ((1.2, RED), (1.3, BLUE)):
        bgr[:] = colour  # The caller may reuse its memory.
        street.tracker.advance(None, stamp, bgr)
    found = Detections(np.array([[200, 20, 230, 100]]), np.ones(1), np.zeros(1))
    assert street.tracker.correct(found, 1.2).ids.tolist() == [1]


def test_a_car_that_flickers_between_classes_is_one_track_of_the_commonest_class():
    street, box, twin = Street(), [100, 50, 200, 110], [101, 50, 202, 111]
    results = [[(box, CAR, 0.7)], [(box, CAR, 0.6), (twin, TRUCK, 0.5)], [(twin, TRUCK, 0.8)]]
    for boxes in results * 5:
        tracks = street.report(*boxes)
        assert (tracks.ids.tolist(), tracks.class_ids.tolist()) == ([1], [CAR])
    for _ in range(10):
        tracks = street.report((box, TRUCK, 0.8))
    assert (tracks.ids.tolist(), tracks.class_ids.tolist()) == ([1], [TRUCK])


def test_a_person_on_a_bicycle_stays_two_and_neither_takes_the_others_box():
    rider, bicycle = ([100, 20, 140, 110], PERSON, 0.9), ([98, 55, 142, 130], BICYCLE, 0.6)
    street, expected = Street(), {PERSON: 1, BICYCLE: 2}
    for boxes in [[rider], [bicycle], [rider, bicycle], [bicycle], [rider], [bicycle, rider]]:
        tracks = street.report(*boxes)
        wanted = {class_id: expected[class_id] for _, class_id, _ in boxes}
        assert dict(zip(tracks.class_ids.tolist(), tracks.ids.tolist())) == wanted


@pytest.mark.parametrize("rate", [0.2, 1])
def test_a_slow_camera_gives_no_id_to_another_object_on_the_same_spot(rate):
    street = Street(rate)
    ids = [street.show((200, colour)) for colour in [RED] * 5 + [BLUE] * 2]
    assert ids == [[1]] * 5 + [[2]] * 2


@pytest.mark.parametrize(("has_image", "misses"), [(True, 0), (False, 15)])
def test_a_person_where_a_chair_was_is_not_called_a_chair(has_image, misses):
    street, box = Street(), [200, 20, 230, 100]
    red, blue = (np.full((120, 640, 3), x, np.uint8) if has_image else None for x in (RED, BLUE))
    for _ in range(20):
        street.report((box, CHAIR, 0.9), image=red)
    for _ in range(misses):
        street.report()
    tracks = street.report((box, PERSON, 0.9), image=blue)
    assert (tracks.ids.tolist(), tracks.class_ids.tolist()) == ([2], [PERSON])


@pytest.mark.parametrize(
    ("end", "bottom", "speed", "misses", "expected"),
    [
        pytest.param(560, 100, 10, 0, 1, id="drives out"),
        pytest.param(560, 100, 10, 7, 2, id="was lost before"),
        pytest.param(560, 100, 0, 0, 2, id="stands on the edge"),
        pytest.param(400, 120, 10, 0, 2, id="drives along the edge"),
        pytest.param(400, 100, 10, 0, 2, id="drives in full view"),
    ],
)
def test_new_looks_and_class_keep_the_id_only_of_what_crosses_the_edge(
    end, bottom, speed, misses, expected
):
    street = Street()
    for frames_left in range(20, -1, -1):
        left = end - speed * frames_left
        colour, class_id = (RED, CAR) if frames_left else (BLUE, TRUCK)
        box = [left, 20, min(left + 120, 640), bottom], class_id, 0.9
        boxes = [] if 0 < frames_left <= misses else [box]
        tracks = street.report(*boxes, image=np.full((120, 640, 3), colour, np.uint8))
    assert tracks.ids.tolist() == [expected]


def test_without_looks_a_new_class_on_the_edge_takes_no_id_of_what_hid_long_ago():
    street = Street()
    street.report(image=np.zeros((120, 640, 3), np.uint8))  # It tells where the edge is.
    for left in range(260, 440, 10):
        street.report(([left, 20, left + 120, 100], CAR, 0.9))
    for _ in range(12):
        street.report()
    assert street.report(([560, 20, 640, 100], TRUCK, 0.9)).ids.tolist() == [2]


def test_a_person_who_stops_before_a_chair_of_the_same_size_stays_in_sight():
    street, chair = Street(), ([200, 20, 240, 100], CHAIR, 0.9)
    for left in [*range(100, 200, 5), *[199] * 20]:
        tracks = street.report(chair, ([left, 21, left + 40, 101], PERSON, 0.8))
        assert (tracks.ids.tolist(), tracks.class_ids.tolist()) == ([1, 2], [CHAIR, PERSON])


@pytest.mark.parametrize("seed", range(20))
def test_the_sparse_search_finds_what_the_full_one_does(seed):
    random = np.random.default_rng(seed)
    regions, boxes = (np.sort(random.uniform(0, 99, (30, 2, 2)), 1).reshape(-1, 4) for _ in "ab")
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    inside = ((regions[:, None, :2] <= middles) & (middles <= regions[:, None, 2:])).all(axis=2)
    rows, columns = pairs_within(regions, boxes)
    assert sorted(zip(rows, columns)) == sorted(zip(*inside.nonzero()))

    evidence = random.normal(-4, 4, inside.shape) * inside
    matched = match(rows, columns, evidence[rows, columns], np.zeros(30, bool), np.ones(30))
    assert sorted(zip(*matched)) == sorted(zip(*assign(np.maximum(evidence, 0))))


def test_a_tie_gives_no_box_to_two_tracks_and_no_track_two_boxes():
    two, one = np.arange(2), np.zeros(2, int)
    for evidence in np.random.default_rng(0).uniform(1, 20, 50):
        for pairs in ((two, one), (one, two)):
            rows, _ = match(*pairs, np.full(2, evidence), np.zeros(2, bool), np.ones(2))
            assert len(rows) == 1
