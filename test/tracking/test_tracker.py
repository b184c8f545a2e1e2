"""The tracker, on fields whose motion is known exactly."""

import dataclasses
import itertools
import tracemalloc
import weakref

import numpy as np
import pytest

from trt_detector import Detections, FlowField, Tracker
from trt_detector.core.errors import UsageError
from trt_detector.core.flow_field import grid_shape
from trt_detector.tracking import history
from trt_detector.tracking.settings import TrackerSettings

pytestmark = pytest.mark.filterwarnings("error")
BOX = np.array([100.0, 80, 140, 160])


def field(shift=(0, 0), patches=(), size_wh=(320, 240), step=4):
    """The background moves by `shift`, and each (box, shift) of `patches` on its own."""
    vectors = np.full((*grid_shape(size_wh, step), 2), shift, np.float32)
    for box, own in patches:
        left, top, right, bottom = np.array(box, int) // step
        vectors[top:bottom, left:right] = own
    return FlowField(vectors, step, size_wh)


def found(*boxes, score=0.9, class_id=0):
    xyxy = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(xyxy, np.full(len(xyxy), score, np.float32), np.full(len(xyxy), class_id))


def right_by(pixels, box=BOX):
    return box + np.array([pixels, 0, pixels, 0])


def started(*boxes, stamp=0.0, **settings):
    tracker = Tracker(**settings)
    tracker.advance(None, stamp)
    tracker.correct(found(*(boxes or [BOX])), stamp)
    return tracker


def assert_boxes(tracks, *boxes, pixels=0.01):
    np.testing.assert_allclose(tracks.xyxy, np.reshape(boxes, (-1, 4)), atol=pixels)


def test_nothing_in_nothing_out():
    tracker = Tracker()
    for tracks in (
        tracker.correct(found(), 0),
        tracker.advance(None, 0),
        tracker.advance(field(), 0.1),
        tracker.correct(found(), 0.1),
    ):
        assert (tracks.xyxy.shape, tracks.ids.shape) == ((0, 4), (0,))


def test_tracks_are_selected_with_their_ids():
    tracks = started(BOX, right_by(100)).tracks()
    assert tracks[1].ids.tolist() == tracks[tracks.xyxy[:, 0] > 150].ids.tolist() == [2]


@pytest.mark.parametrize("step", [1, 4, 7])
def test_a_box_follows_its_object_and_not_the_background(step):
    tracks = started().advance(field((-6, 1), [(BOX, (5, -3))], step=step), 0.1)
    assert_boxes(tracks, BOX + np.array([5, -3, 5, -3]), pixels=0.1)


def test_wild_and_unknown_vectors_do_not_move_a_box():
    flow = field((4, 0))
    flow.vectors[25, :], flow.vectors[34, 31] = 90, np.nan
    assert_boxes(started().advance(flow, 0.1), right_by(4), pixels=0.1)


@pytest.mark.parametrize("late", [0, 40], ids=["fine flow", "coarse flow"])
def test_vectors_without_evidence_move_neither_a_box_nor_the_background(late):
    flow = field((9, 9), [([100, 80, 140, 112], (4, 0))], size_wh=(1280, 720))
    flow = dataclasses.replace(flow, confidence=(flow.vectors[:, :, 1] == 0).astype(np.float32))
    tracker = Tracker()
    for index in range(2 + late):
        tracker.advance(flow if index == 1 else None, index / 10)
    tracks = tracker.correct(found(BOX, right_by(100)), 0)
    assert_boxes(tracks, right_by(4 * (1 + late)), right_by(100), pixels=0.1)
    np.testing.assert_allclose(tracks.velocities, [[40, 0], [0, 0]], atol=0.1)


@pytest.mark.parametrize("growth", [0.05, -0.05])
def test_a_box_grows_with_its_object(growth):
    flow = field(step=1)
    y, x = np.mgrid[80:160, 100:140] + 0.5
    flow.vectors[80:160, 100:140] = growth * np.dstack([x - 120, y - 120])
    expected = BOX + growth * np.array([-20, -40, 20, 40])
    assert_boxes(started().advance(flow, 0.1), expected, pixels=0.5)


@pytest.mark.parametrize("epoch", [0, 1.7e9])
@pytest.mark.parametrize("frame", [0, 1, 1.5, 3.25, 4])
def test_a_late_detection_is_carried_from_its_own_stamp(frame, epoch):
    """A fraction is a frame that the flow never got."""
    tracker = Tracker()
    tracker.advance(None, epoch)
    for index in range(4):
        tracker.advance(field(patches=[(right_by(12 * index), (12, 0))]), epoch + (index + 1) / 8)
    for _ in range(2):  # first as a new track, then as a known one
        tracks = tracker.correct(found(right_by(12 * frame)), epoch + frame / 8)
        assert_boxes(tracks, right_by(48), pixels=0.1)
        assert tracks.ids.tolist() == [1]


def test_a_late_detection_matches_where_its_track_was_then():
    tracker = started(BOX, right_by(-60), track_shown_misses=1)
    for index in range(1, 5):
        tracker.advance(field((20, 0)), index / 10)
    # The second object is now where the first was at that stamp.
    tracks = tracker.correct(found(right_by(20)), 0.1)
    assert tracks.ids.tolist() == [1, 2]
    assert_boxes(tracks, right_by(80), right_by(20))


def test_a_detection_ahead_of_the_flow_waits_for_its_frame():
    tracker = Tracker()
    tracker.advance(None, 0)
    assert len(tracker.correct(found(BOX), 0.2)) == 0
    assert len(tracker.advance(field((5, 0)), 0.1)) == 0
    assert_boxes(tracker.advance(field((10, 0)), 0.3), right_by(5))


@pytest.mark.parametrize("stamp", [1.0, 9.85, 500.0], ids=["forgotten", "overtaken", "far ahead"])
def test_a_result_that_fits_no_frame_is_counted_and_changes_nothing(stamp):
    tracker = Tracker()
    for index in range(100):
        tracker.advance(field(), index / 10)
    tracker.correct(found(BOX), 9.9)
    tracker.correct(found(right_by(100)), stamp)
    assert_boxes(tracker.advance(field(), 10), BOX)
    assert tracker.unused_results == 1


def test_the_assignment_is_optimal_where_the_greedy_one_is_not():
    tracker = started(BOX, right_by(22))
    tracks = tracker.correct(found(right_by(10), right_by(-12)), 0)
    assert tracks.ids.tolist() == [1, 2]
    assert tracks.xyxy[0, 0] < BOX[0] < tracks.xyxy[1, 0]


@pytest.mark.parametrize(("every", "first"), [(1, 3), (2, 6), (3, 9), (4, None)])
def test_a_low_score_keeps_a_track_alive_and_starts_one_if_it_comes_steadily(every, first):
    tracker, ids = started(), {}
    for index in range(1, 30):
        tracker.advance(field(), index / 10)
        boxes = [BOX] if index % every else [BOX, right_by(100)]
        tracks = tracker.correct(found(*boxes, score=0.15), index / 10)
        ids = {**dict.fromkeys(tracks.ids.tolist(), index), **ids}
    assert (ids, tracks.scores[0]) == ({1: 1, 2: first} if first else {1: 1}, pytest.approx(0.15))


@pytest.mark.parametrize(("misses", "id_after"), [(3, 1), (4, 2)])
def test_missed_results_hide_a_track_and_then_end_it(misses, id_after):
    tracker = started(track_max_misses=3, track_shown_misses=1)
    shown = [len(tracker.correct(found(), 0)) for _ in range(misses)]
    assert shown == [1] + [0] * (misses - 1)
    assert tracker.correct(found(BOX), 0).ids.tolist() == [id_after]


def test_an_id_survives_a_wall_while_the_camera_pans():
    box, tracker = right_by(-80), started(right_by(-80))
    for index in range(1, 17):
        is_hidden, pan = 4 < index < 16, 6 if index > 8 else 0
        flow = field((pan, 0), [] if is_hidden else [(box, (8 + pan, 0))])
        box = right_by(8 + pan, box)
        tracker.advance(flow, index / 10)
        tracks = tracker.correct(found() if is_hidden else found(box), index / 10)
    assert tracks.ids.tolist() == [1]


def test_a_stopped_detector_leaves_no_tracks_after_the_age_limit():
    tracker = started(track_max_age=1)
    assert [len(tracker.advance(field(), i / 4)) for i in range(1, 8)] == [1, 1, 1, 1, 0, 0, 0]


def test_is_current_tells_an_empty_scene_from_one_that_nobody_looked_at():
    tracker, states = Tracker(), []
    for index in range(7):
        tracker.advance(field(), index)
        if index in (1, 2):
            tracker.correct(found(), index)
        states.append(tracker.is_current)
    assert states == [False, True, True, True, True, False, False]


def test_a_raised_age_limit_does_not_pass_ended_tracks_off_as_an_empty_scene():
    tracker = started(track_max_age=0.1)
    tracker.advance(field(), 0.2)
    tracker.settings = TrackerSettings(track_max_age=9)
    tracker.advance(field(), 0.3)
    assert not tracker.is_current


def test_one_outage_does_not_lengthen_the_limits():
    tracker = Tracker()
    for stamp in (0, 0.1, 0.2, 20, 20.1):
        tracker.advance(field(), stamp)
        tracker.correct(found(BOX), stamp)
    assert len(tracker.advance(field(), 21.5)) == 0


def test_a_result_from_before_the_fine_flow_is_replayed_on_the_coarse_one():
    tracker, flow = Tracker(), field((2, 0), size_wh=(1280, 720))
    for index in range(91):
        tracker.advance(flow, index / 10)
    assert_boxes(tracker.correct(found(BOX), 0), right_by(180), pixels=0.1)


def test_the_detectors_latency_does_not_count_as_age():
    tracker = Tracker(track_max_age=0.5)
    for index in range(20):
        tracker.advance(field(), index / 10)
    tracker.correct(found(BOX), 0.1)
    assert len(tracker.advance(field(), 2.0)) == 1


@pytest.mark.parametrize(
    ("stamp", "size_wh"),
    [(0.0, (320, 240)), (6.2, (320, 240)), (5.2, (640, 480))],
    ids=["looping bag", "long gap", "new resolution"],
)
def test_a_break_resets_the_tracks_and_reuses_no_id(stamp, size_wh):
    tracker = started(stamp=5)
    assert len(tracker.advance(field(), 5.1)) == 1
    assert len(tracker.advance(field(size_wh=size_wh), stamp)) == 0
    assert len(tracker.correct(found(BOX), 5.1)) == 0
    assert tracker.correct(found(BOX), stamp).ids.tolist() == [2]


def test_a_detection_from_after_a_loop_may_come_before_its_frame():
    tracker = started(stamp=5)
    tracker.correct(found(right_by(100)), 1)
    assert_boxes(tracker.advance(None, 1), right_by(100))


def test_trackers_that_share_ids_give_none_twice():
    ids = itertools.count(7)
    assert [started(ids=ids).tracks().ids.tolist() for _ in range(2)] == [[7], [8]]


def test_without_flow_a_box_keeps_its_speed():
    tracker = started()
    for index in range(1, 4):
        tracker.advance(None, index / 10)
        tracker.correct(found(right_by(10 * index)), index / 10)
    assert_boxes(tracker.advance(None, 0.5), right_by(50), pixels=1)


@pytest.mark.parametrize("has_flow", [True, False])
def test_velocities_are_pixels_a_second_with_the_cameras_motion_in_them(has_flow):
    tracker, speeds = Tracker(), []
    tracker.advance(None, -0.05)
    for index in range(12):
        flow = field((-3, 1), [(right_by(8 * index - 8), (8, 0))])
        tracker.advance(flow if has_flow else None, index / 20)
        speeds.append(tracker.correct(found(right_by(8 * index)), index / 20).velocities[0])
    np.testing.assert_allclose(
        speeds[0 if has_flow else 6 :], [[160, 0]] * (12 if has_flow else 6), atol=4
    )


def test_a_new_track_learns_its_speed_from_the_flow_even_if_another_did_so_earlier():
    tracker, plain = started(BOX, right_by(120)), field()
    plain.vectors[:, 45:] = np.nan
    tracker.advance(plain, 0.1)
    tracks = tracker.advance(field(patches=[(right_by(120), (4, 0))]), 0.2)
    np.testing.assert_allclose(tracks.velocities, [[0, 0], [40, 0]], atol=1)


def test_a_box_stays_on_the_edge_while_its_object_comes_in():
    tracker = Tracker()
    tracker.advance(field(), 0)
    tracker.correct(found([0, 80, 30, 160]), 0)
    assert_boxes(tracker.advance(field((20, 0)), 0.1), [0, 80, 50, 160])
    assert_boxes(tracker.advance(field((80, 0)), 0.2), [70, 80, 130, 160])


def test_a_box_is_cut_at_the_edge_and_then_leaves():
    tracker = started()
    assert_boxes(tracker.advance(field((-120, 0)), 0.1), [0, 80, 20, 160])
    assert len(tracker.advance(field((-120, 0)), 0.2)) == 0


def test_old_pictures_are_let_go():
    tracker, bgr = Tracker(), np.zeros((240, 320, 3), np.uint8)
    tracemalloc.start()
    try:
        for index in range(200):
            tracker.advance(None, index / 20, bgr)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 8e6  # those of 3 s


@pytest.mark.parametrize(("rate", "most"), [(10, 32), (1e6, history.MOST_FRAMES)])
def test_few_fields_are_kept_while_no_detection_comes(rate, most):
    tracker, kept = Tracker(), []
    for index in range(1200):
        flow = field(size_wh=(16, 16))
        kept.append(weakref.ref(flow.vectors))
        tracker.advance(flow, index / rate)
    assert 30 <= sum(each() is not None for each in kept) <= most


def test_large_fields_fit_the_budget_and_still_replay():
    tracker, flow = Tracker(), field((1, 0), size_wh=(3840, 2160), step=2)
    tracemalloc.start()
    try:
        for index in range(200):
            tracker.advance(flow, index / 100)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1.02 * history.MOST_BYTES
    assert_boxes(tracker.correct(found(BOX), 0.99), right_by(100))


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_boxes_fields_and_delays_gives_sound_tracks(seed):
    random, now = np.random.default_rng(seed), 0.0
    tracker = Tracker(track_max_misses=[0, 2, 1000][seed % 3], track_shown_misses=seed % 4)
    image = random.integers(0, 256, (240, 320, 3), np.uint8)
    for _ in range(60):
        now += random.choice([0, 0.03, 0.1, 0.1, 0.1, 0.7])
        flow = field(random.normal(0, random.choice([1, 40]), 2))
        trust = random.random(flow.vectors.shape[:2], np.float32) * random.choice([0, 0.6, 2])
        flow = dataclasses.replace(flow, confidence=trust)
        tracker.advance(flow if random.random() < 0.8 else None, now, [None, image][seed % 2])
        count = random.integers(7)
        corners = random.choice([-30, 0, 50, 60, 200, 330], (count, 2))
        xyxy = np.hstack([corners, corners + random.choice([1e-3, 1, 40, 50, 900], (count, 2))])
        boxes = Detections(xyxy, random.random(count), random.integers(-1, 6, count))
        tracks = tracker.correct(boxes, now - random.choice([0, 0.05, 0.2]))
        assert len(set(tracks.ids)) == len(tracks)
        assert (tracks.xyxy[:, 2:] >= tracks.xyxy[:, :2]).all()
        assert np.isfinite(np.hstack([tracks.xyxy, tracks.velocities])).all()


def test_boxes_that_are_empty_or_not_numbers_are_left_out():
    bad = [np.nan, 0, 9, 9], [0, 0, np.inf, 9], [9, 9, 9, 20], [50, 50, 10, 10]
    assert_boxes(started(*bad, BOX).advance(field(), 0.1), BOX)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Tracker(track_max_age=-1), "Use a number"),
        (lambda: Tracker(track_max_ag=1), "Did you mean 'track_max_age'"),
        (lambda: Tracker().advance(None, np.nan), "finite number of seconds"),
        (lambda: Tracker().advance(None, "now"), "finite number of seconds"),
        (lambda: Tracker().advance(np.zeros((4, 4, 2)), 0), "takes a FlowField"),
        (lambda: Tracker().advance(field(), 0, np.zeros((9, 9), "u1")), "The image is 9x9"),
        (lambda: Tracker().correct([BOX], 0), "takes Detections"),
        (lambda: Tracker().correct(Detections(BOX, np.ones(1), np.ones(1)), 0), "N scores"),
    ],
)
def test_a_mistake_is_explained(call, words):
    with pytest.raises(UsageError, match=words):
        call()
