"""`detect` on recordings: stamps, tracks and --bag-out."""

import gc
import json
import tracemalloc
import types

import cv2
import numpy as np
import pytest
import yaml

from support.bags import DELAY_NS, PERIOD_NS, START_NS, read_bag, storage_file, write_bag
from support.frames import encode
from support.tiny_models import patch_scene
from support.videos import cut, write_video
from trt_detector.cli.main import main
from trt_detector.imaging.scenes import SHAPES, Scene
from trt_detector.media.sources import open_source

COUNT = 8
PICTURES = [Scene(SHAPES).picture(index) for index in range(COUNT)]
RAW = [encode(picture, "rgb8") for picture in PICTURES]


@pytest.fixture
def detect(capsys):
    def detect(*arguments, status=0):
        assert main(["detect", "self-test", *map(str, arguments), "--device", "cpu"]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out)["frames"] if "--json" in arguments else "".join(printed)

    return detect


@pytest.fixture
def bag(tmp_path):
    return write_bag(tmp_path, "sqlite3", {"/front/image_raw": RAW})


def ids(frame):
    return sorted(track["id"] for track in frame["tracks"])


def corners(message):
    boxes = [(d.bbox.center.position, d.bbox.size_x, d.bbox.size_y) for d in message.detections]
    return [[c.x - w / 2, c.y - h / 2, c.x + w / 2, c.y + h / 2] for c, w, h in boxes]


def test_every_frame_gets_its_stamp_and_the_same_tracks_each_time(detect, bag, tmp_path):
    frames = detect(bag, "--track", "--json", "-o", tmp_path / "drawn.avi")
    assert [f["stamp"] for f in frames] == [
        (START_NS + n * PERIOD_NS) / 10**9 for n in range(COUNT)
    ]
    assert len(frames[0]["boxes"]) >= 3
    assert all(ids(frame) == list(range(1, len(frames[0]["boxes"]) + 1)) for frame in frames)
    assert detect(bag, "--track", "--json") == frames
    assert "tracks" not in detect(bag, "--json", "--frames", 1)[0]
    drawn = open_source(str(tmp_path / "drawn.avi"))
    assert (drawn.length, drawn.rate) == (COUNT, 10)
    header, row, *_ = detect(bag, "--track", "--frames", 1).splitlines()
    assert (header.split()[-1], row.split()[-1]) == ("id", "1")


def test_tracks_give_their_velocity_in_pixels_a_second(detect, tmp_path):
    moving = [encode(np.roll(PICTURES[0], (-n, 2 * n), (0, 1)), "rgb8") for n in range(4)]
    last = detect(write_bag(tmp_path, "sqlite3", {"/image": moving}), "--track", "--json")[-1]
    velocity = np.median([track["pixel_velocity"] for track in last["tracks"]], axis=0)
    assert velocity == pytest.approx((20, -10), abs=3)
    assert "pixel_velocity" not in last["boxes"][0]


def test_videos_folders_and_unstamped_bags_are_tracked_from_their_first_frame(detect, tmp_path):
    (tmp_path / "photos").mkdir()
    for number, picture in enumerate(PICTURES[:3]):
        cv2.imwrite(str(tmp_path / "photos" / f"{number}.png"), picture)
    for source, stamps in [
        (write_video(tmp_path / "a.avi", PICTURES[:3]), [0, 0.04, 0.08]),
        (tmp_path / "photos", [0, 0.1, 0.2]),
        (write_bag(tmp_path, "ros1", {"/image": RAW[:3]}, stamps_ns=[0] * 3), [0, 0, 0]),
    ]:
        frames = detect(source, "--track", "--json", "--bag-out", tmp_path / "out")
        assert [frame["stamp"] for frame in frames] == stamps
        assert ids(frames[0]) == ids(frames[-1]) != []
        assert len(read_bag(tmp_path / "out")["/flow"]) == 2


def test_frames_with_10_of_16_bits_give_the_boxes_of_8_bit_ones(detect, tmp_path):
    wide = PICTURES[0].astype(np.uint16) << 2
    cv2.imwrite(str(tmp_path / "wide.png"), wide)
    fields = {**RAW[0], "encoding": "bgr16", "step": wide.strides[0], "buffer": wide.tobytes()}
    bag = write_bag(tmp_path, "sqlite3", {"/wide": [fields], "/narrow": RAW[:1]})
    (expected,) = detect(bag, "--json", "--bag-topic", "narrow")
    for source in ([tmp_path / "wide.png"], [bag, "--bag-topic", "wide"]):
        assert detect(*source, "--json")[0]["boxes"] == expected["boxes"] != []


def test_a_flag_that_would_do_nothing_is_refused(detect, bag):
    assert "Add --track" in detect(bag, "--track-max-age", 3, status=2)
    assert "own times" in detect(bag, "--frame-rate", 5, status=2)


def test_the_topic_is_chosen_by_name(detect, tmp_path):
    jpeg = ("jpeg", cv2.imencode(".jpg", PICTURES[0])[1])
    bag = write_bag(tmp_path, "sqlite3", {"/a/image": RAW[:2], "/b/image/compressed": [jpeg]})
    assert "--bag-topic) to one of these: /a/image, /b/image/compressed" in detect(bag, status=2)
    (frame,) = detect(bag, "--json", "--bag-topic", "/b/image/compressed")
    assert len(frame["boxes"]) >= 3


def test_a_bag_that_is_cut_short_gives_what_it_holds(detect, tmp_path):
    bag = write_bag(tmp_path, "mcap", {"/image": RAW[:4]})
    whole = detect(bag, "--track", "--json")
    cut(storage_file(bag), 0.6)
    (bag / "metadata.yaml").unlink()
    assert detect(bag, "--track", "--json", status=2) == whole[:2]


def test_the_bag_holds_the_nodes_topics(detect, bag, tmp_path):
    frames = detect(bag, "--track", "--json", "--bag-out", tmp_path / "run #1?")
    out = (tmp_path / "run #1?").rename(tmp_path / "out")  # rosbags cannot open that name.
    topics = read_bag(out)
    counts = {"/label_info": 1, "/detections": COUNT, "/tracks": COUNT, "/flow": COUNT - 1}
    assert {name: len(messages) for name, messages in topics.items()} == counts
    for topic, key in (("/detections", "boxes"), ("/tracks", "tracks")):
        for number, (frame, (time, message, _)) in enumerate(zip(frames, topics[topic])):
            stamp, taken = message.header.stamp, START_NS + number * PERIOD_NS
            assert (stamp.sec * 10**9 + stamp.nanosec, time) == (taken, taken + DELAY_NS)
            assert message.header.frame_id == "eye"
            assert [d.id for d in message.detections] == [str(b.get("id", "")) for b in frame[key]]
            np.testing.assert_allclose(corners(message), [b["xyxy"] for b in frame[key]], atol=0.01)

    # Humble's rosbag2 has only SQLite by default, and reads QoS as text with numbers in it.
    about = yaml.safe_load((out / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert (about["storage_identifier"], about["version"]) == ("sqlite3", 8)
    latched, plain, *_ = (each["topic_metadata"] for each in about["topics_with_message_count"])
    assert yaml.safe_load(latched["offered_qos_profiles"])[0]["durability"] == 1
    assert plain["offered_qos_profiles"] == ""


def test_bag_out_replaces_only_its_own_bag(detect, bag, tmp_path):
    for count in (2, 1):
        detect(bag, "--frames", count, "--bag-out", tmp_path / "out")
        assert len(read_bag(tmp_path / "out")["/detections"]) == count
    (tmp_path / "out" / "notes.txt").write_text("mine")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for target in (bag, storage_file(bag), tmp_path, tmp_path / "out"):
        assert "overwrite" in detect(bag, "--bag-out", target, status=2)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before


def test_memory_does_not_grow_with_the_length(patch_model, tmp_path, monkeypatch):
    held = []

    def measure_at_last_frame(text):
        if f'"frame": "{count - 1}"' in text:
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])

    monkeypatch.setattr("sys.stdout", types.SimpleNamespace(write=measure_at_last_frame, flush=int))
    for count in (1, 20, 200):  # The first run pays for the imports.
        frames = [encode(patch_scene(1)[0], "bgr8")] * count
        bag = write_bag(tmp_path / str(count), "sqlite3", {"/image": frames})
        arguments = [patch_model, bag, "--json", "--bag-out", tmp_path / "bag", "--device", "cpu"]
        if count > 1:
            tracemalloc.start()
        status = main(["detect", *map(str, arguments)])
        tracemalloc.stop()
        assert status == 0
    assert held[2] - held[1] < 80_000  # Keeping only each frame's JSON would take more.


def test_a_switch_needs_no_value(detect, bag):
    def count(*words):
        loose = "--confidence-threshold=0.001", "--max-detections=1000"
        return len(detect(bag, *words, "--json", "--frames=1", *loose)[0]["boxes"])

    assert count("--agnostic-nms") == count("--agnostic_nms", "true") < count("--agnostic-nms=no")


def test_two_cameras_on_one_topic_each_go_round_their_own_tiles(detect, tmp_path):
    def boxes(*frame_ids):
        folder = tmp_path / "".join(frame_ids)
        folder.mkdir()
        topics = {"/image_raw": RAW[:1] * 2 * len(frame_ids)}
        bag = write_bag(folder, "sqlite3", topics, frame_ids=frame_ids)
        frames = detect(bag, "--json", "--tiles=2x1", "--tiles-per-frame=1")
        return [frame["boxes"] for frame in frames]

    first, second = boxes("a")
    assert first != second
    assert boxes("a", "b") == [first, first, second, second]
