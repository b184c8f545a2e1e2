"""Positions from depth and from the ground: drawn scenes, the room, and real frames."""

from unittest import mock

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.data import data_path
from support.rgbd import boxes, located_frames, position_scores, velocity_errors
from trt_detector import Camera, locate, locate_on_ground
from trt_detector.core.errors import UsageError
from trt_detector.evaluation.room import score_room
from trt_detector.imaging.room import Room
from trt_detector.media.ignore_mask import IgnoreMask
from trt_detector.spatial.motion import Motion
from trt_detector.spatial.placing import Sight, place
from trt_detector.spatial.sampling import DepthImage
from trt_detector.spatial.transforms import pose_matrix

K = [[500, 0, 319.5], [0, 500, 239.5], [0, 0, 1]]
CAMERA = Camera(K, (640, 480))
BOX = boxes([370, 140, 470, 340])
FISHEYE = Camera(
    [[250, 0, 319.5], [0, 250, 239.5], [0, 0, 1]], (640, 480), [-0.02, 0.01], "equidistant"
)
LEVEL = pose_matrix((0, 0, 1), (-0.5, 0.5, -0.5, 0.5))  # a metre high, looking along x


def scene(wall=6.0, width=100):
    depth = np.full((480, 640), wall, np.float32)
    depth[140:340, 420 - width // 2 : 420 + width // 2] = 2
    return depth


def test_every_form_of_depth_gives_the_same_metres():
    depth, random = scene(), np.random.default_rng(0)
    junk = random.choice([0, np.nan, np.inf, -np.inf, -1], depth.shape)
    forms = [
        depth,
        (depth * 1000).astype(">u2"),
        (depth * 1000).astype(np.uint16)[:, :, None],
        np.asfortranarray(depth, float),
        depth[::4, ::4],
        np.where(random.random(depth.shape) < 0.005, depth, junk),
    ]
    for form in forms:
        found = locate(BOX, form, CAMERA)
        np.testing.assert_allclose(found.positions, [[0.4, 0, 2]], atol=1e-3)
        np.testing.assert_allclose(found.extents, [[0.4, 0.8, 0.4]], rtol=0.03)
        assert (np.linalg.eigvalsh(found.covariances) > 0).all()


@pytest.mark.parametrize("wall", [2.25, 2.5, 3, 20])
@pytest.mark.parametrize("width", [50, 70])
def test_a_wall_that_fills_half_the_box_is_not_the_object(wall, width):
    assert locate(BOX, scene(wall, width), K).positions[0, 2] == pytest.approx(2)


def test_what_stands_before_an_object_is_not_the_object():
    fence, neighbour = scene(), scene()
    fence[215:] = neighbour[120:400, 400:500] = 1
    assert locate(BOX, fence, K).positions[0, 2] == pytest.approx(2)
    both = boxes(BOX.xyxy[0], [400, 120, 500, 400])
    np.testing.assert_allclose(locate(both, neighbour, K).positions[:, 2], [2, 1])


def test_an_object_that_returns_no_depth_is_not_put_on_the_wall():
    hole, speck = scene(width=70), np.zeros((480, 640), "f4")
    hole[hole == 2], speck[200:204, 400:404] = 0, 14
    assert np.isnan([locate(BOX, each, K).positions for each in (hole, speck)]).all()
    near = np.full((480, 640), 4, "f4")
    near[:, 60:580] = 0
    assert np.isnan(locate(boxes([40, 0, 600, 480]), near, K).positions).all()
    hole[140:190, 385:455] = 2  # only the head and the shoulders
    assert locate(BOX, hole, K).positions[0, 2] == pytest.approx(2)


def test_a_thing_on_another_has_its_depth():
    found = locate(boxes(BOX.xyxy[0], [410, 180, 430, 260]), scene(), K)
    np.testing.assert_allclose(found.positions[:, 2], [2, 2])


def test_no_depth_and_no_box_give_nan():
    depth = scene()
    depth[140:340, 370:470] = 0
    odd = boxes([372, 142, 468, 338], [700, 0, 800, 50], [5, 5, 5, 5], [np.nan, 0, 9, 9])
    assert np.isnan(locate(odd, depth, K).positions).all()
    assert locate(boxes(), depth, K).positions.shape == (0, 3)


@pytest.mark.parametrize(
    ("depth", "camera", "cause"),
    [
        (None, K, "NumPy array"),
        (np.zeros((480, 640, 3), np.uint8), K, "uint8"),
        (scene()[::2, ::2], K, "another size"),
        (scene()[:360], CAMERA, "another shape"),
    ],
)
def test_depth_that_would_be_misread_is_refused(depth, camera, cause):
    with pytest.raises(UsageError, match=cause):
        locate(BOX, depth, camera)


@pytest.mark.parametrize("roll", [0, 90, 180, 270])
def test_a_foot_meets_the_ground_however_the_camera_is_turned(roll):
    pose = LEVEL.copy()
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("z", roll, degrees=True).as_matrix()
    corners = CAMERA.project((np.array([[5, 0.7, 0], [5, 1.3, 1.8]]) - pose[:3, 3]) @ pose[:3, :3])
    found = locate_on_ground(boxes(np.sort(corners, axis=0)), CAMERA, pose)
    np.testing.assert_allclose(
        pose[:3, :3] @ found.positions[0] + pose[:3, 3], (5, 1, 0), atol=0.01
    )


def test_a_foot_that_is_cut_off_or_above_the_horizon_has_no_position():
    found = boxes([300, 100, 350, 480], [300, 100, 350, 230], [300, 0, 350, 340])
    np.testing.assert_allclose(
        locate_on_ground(found, CAMERA, LEVEL).positions[:, 2], [np.nan, np.nan, 5]
    )
    with pytest.raises(UsageError, match="not above the ground"):
        locate_on_ground(found, CAMERA, np.eye(4))


def test_a_foot_that_the_roi_or_the_robots_body_cuts_off_has_no_position():
    found, picture = boxes([300, 100, 350, 400], [300, 100, 350, 340]), np.ones((48, 64))
    picture[40:, 20:40] = 0
    assert np.isfinite(locate_on_ground(found, CAMERA, LEVEL).positions).all()
    for blind in {"roi": "0,100,640,300"}, {"ignore_mask": picture}:
        positions = locate_on_ground(found, CAMERA, LEVEL, **blind).positions
        np.testing.assert_allclose(positions[:, 2], [np.nan, 5])


@pytest.mark.parametrize("reader", ["read", "from_array"])
def test_a_mask_is_read_again_only_once_it_has_changed(tmp_path, reader):
    found, picture = boxes([300, 100, 350, 400]), np.full((48, 64), 255, np.uint8)
    path = tmp_path / "mask.png"

    def depth():
        mask = path if reader == "read" else picture
        return locate_on_ground(found, CAMERA, LEVEL, ignore_mask=mask).positions[0, 2]

    cv2.imwrite(str(path), picture)
    with mock.patch.object(IgnoreMask, reader, wraps=getattr(IgnoreMask, reader)) as read:
        assert np.isfinite([depth(), depth()]).all()
        picture[40:] = 0
        cv2.imwrite(str(path), picture)
        assert np.isnan([depth(), depth()]).all()
    assert read.call_count == 2


@pytest.mark.parametrize("camera", [None, FISHEYE])
def test_the_room_is_placed_from_a_moving_camera(camera):
    score = score_room(Room(1, camera, rate=5), frames=15)
    assert max(score.errors) < 0.35  # A ball's radius.
    assert max(score.ground_errors) < 0.02
    assert np.percentile(score.still_speeds, 90) < 0.05
    assert np.median(score.velocity_errors) < 0.2


def test_kittis_objects_are_placed():
    assert position_scores(located_frames(data_path("rgbd/kitti_object")))[:, 0].mean() >= 0.95


def test_kittis_tracks_are_placed_and_followed():
    frames = located_frames(data_path("rgbd/kitti_tracking_0001"))
    assert position_scores(frames)[:, 0].mean() >= 0.9
    assert (np.percentile(velocity_errors(frames), [50, 90]) < (0.5, 2.5)).all()


def test_a_man_who_reaches_for_a_whiteboard_is_not_the_whiteboard():
    path = data_path("rgbd/unlabelled/cleaning_whiteboard_0_depth.png")
    depth = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    height, width = depth.shape
    man = boxes(np.multiply([0.315, 0.045, 0.692, 0.98], [width, height] * 2))
    matrix = [[525, 0, width / 2], [0, 525, height / 2], [0, 0, 1]]
    assert 1.0 < locate(man, depth, matrix).positions[0, 2] < 1.3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_any_boxes_get_finite_positions_and_sound_covariances(seed):
    random, motion = np.random.default_rng(seed), Motion()
    camera = (CAMERA, FISHEYE)[seed % 2]
    for index in range(8):
        odd = random.choice([np.nan, np.inf, -1e30, 0, 480, 320], (9, 4))
        xyxy = np.where(random.random((9, 4)) < 0.15, odd, random.uniform(-50, 700, (9, 4)))
        found = boxes(xyxy, ids=random.integers(0, 9, 9))[: random.integers(10)]
        pose = pose_matrix((0, 0, 1), Rotation.from_quat(random.normal(size=4)).as_quat())
        pixels = random.choice([0, np.nan, np.inf, 0.03, 2, 400], (48, 64)).astype("f4")
        own = (camera.resized((64, 48)), np.linalg.inv(pose)) if seed % 4 > 1 else ()
        depth = DepthImage(pixels, *own) if seed % 3 else None
        sight = Sight(camera, pose, depth, pose if seed % 3 < 2 else None)
        placed = place(found, sight, 0.5, motion, index // 2 / 10)
        assert np.isfinite([placed.found.positions, placed.found.extents, placed.centres]).all()
        assert (placed.found.extents > 0).all()
        assert (np.linalg.eigvalsh(placed.found.covariances) > 0).all()


def people_in_rooms(shown):
    """Yield the depth of people at 1.5 m, of whom this share from the top returns any depth."""
    random, rows = np.random.default_rng(0), np.arange(480)[:, None]
    for index in range(150):
        floor = 500 / np.maximum(rows - 239.5, 1e-6)
        depth = np.tile(np.minimum(floor, random.uniform(3, 8)), 640).astype("f4")
        left = random.integers(560)
        depth[200:400, left : left + 80 * (index % 2)] = 2.5
        height, body = random.uniform(300, 470), np.zeros(depth.shape, np.uint8)
        top = np.array([random.uniform(60, 580), random.uniform(0, 480 - height)])
        for side in (-1, 1):  # the head, the trunk, an arm and a leg, each with its width
            for *ends, width in (
                (0, 0.07, 0, 0.07, 0.14),
                (0.05, 0.22, 0.05, 0.5, 0.14),
                (0.12, 0.18, 0.17, 0.53, 0.05),
                (0.06, 0.55, 0.1, 0.96, 0.08),
            ):
                ends = (top + np.reshape(ends, (2, 2)) * (side, 1) * height).astype(int).tolist()
                cv2.line(body, *map(tuple, ends), 1, int(width * height))
        depth = np.where(body, np.where(rows < top[1] + shown * height, 1.5, 0), depth)
        x, y, width, height = cv2.boundingRect(body)
        yield locate(boxes([x, y, x + width, y + height]), depth, K).positions[0, 2]


def test_people_without_depth_are_seldom_put_on_the_background_of_a_furnished_room():
    # At the image's border, a wall that furniture hides on the other side ends with the box.
    assert np.isfinite(list(people_in_rooms(shown=0))).sum() <= 2


def test_a_head_and_shoulders_place_a_person_in_dark_clothes():
    assert np.isclose(list(people_in_rooms(shown=0.25)), 1.5).sum() >= 148


def test_people_without_depth_that_stand_on_the_floor_are_not_put_on_it():
    random, below = np.random.default_rng(0), (np.arange(480)[:, None] - 239.5) / 500
    room = np.tile(np.minimum(1 / np.maximum(below, 1e-6), 7), 640).astype("f4")
    placed = 0
    for _ in range(50):
        z, x = random.uniform(1, 5), random.integers(60, 580)
        half, top, foot = int(150 / z), max(int(240 - 400 / z), 0), int(240 + 500 / z)
        depth = room.copy()
        depth[top:foot, max(x - half * 3 // 4, 0) : x + half * 3 // 4] = 0
        placed += np.isfinite(
            locate(boxes([x - half, top, x + half, foot]), depth, K).positions
        ).all()
    assert placed == 0
