import ctypes
import struct
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest

from support.videos import CODECS, cut, erase, numbered, numbers, write_video
from trt_detector.core.errors import UsageError
from trt_detector.media.containers import Condition, check_container
from trt_detector.media.player import Player
from trt_detector.media.sources import open_source
from trt_detector.media.video import Camera

COUNT, PERIOD_NS = 300, 40_000_000
needs_frame_types = pytest.mark.skipif(
    not hasattr(cv2, "CAP_PROP_FRAME_TYPE"), reason="this OpenCV does not show key frames"
)


def read(path):
    faults = []
    with open_source(str(path)) as source:
        return list(source.frames(faults.append)), [fault.cause for fault in faults]


def names(frames):
    return [int(each.name) for each in frames]


def patched(path, marker, offset, content):
    data = bytearray(path.read_bytes())
    start = data.index(marker) + len(marker) + offset
    data[start : start + len(content)] = content
    path.write_bytes(data)
    return path


@pytest.fixture(params=CODECS)
def video(request, tmp_path):
    return write_video(tmp_path / f"a{request.param}", numbered(COUNT))


def test_a_sound_video_gives_each_frame_at_its_time(video):
    frames, faults = read(video)
    assert faults == []
    assert names(frames) == numbers(each.frame for each in frames) == list(range(COUNT))
    assert [each.stamp_ns for each in frames] == [n * PERIOD_NS for n in range(COUNT)]


@needs_frame_types
def test_numbers_and_stamps_stay_true_after_a_damaged_stretch(video):
    frames, faults = read(erase(video, 0.1, 0.25))
    assert any("are damaged" in fault for fault in faults)
    assert 150 < len(frames) < COUNT - 10
    after = frames[-100:]
    assert names(after) == numbers(each.frame for each in after) == list(range(200, COUNT))
    assert [each.stamp_ns for each in frames] == [n * PERIOD_NS for n in names(frames)]


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_video_that_is_cut_short_says_so(tmp_path, name):
    frames, (fault,) = read(cut(write_video(tmp_path / name, numbered(COUNT)), 0.6))
    assert f"ends after {len(frames)} frames" in fault
    assert 140 < len(frames) < 220


def test_garbage_in_the_middle_is_not_taken_for_a_cut(tmp_path):
    path = write_video(tmp_path / "a.mkv", numbered(COUNT))
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for start in random.integers(len(whole) // 8, len(whole) // 4, 20):
        path.write_bytes(whole[:start] + random.bytes(2000) + whole[start + 2000 :])
        assert check_container(path) is not Condition.CUT


def test_an_mp4_that_lost_its_index_says_so(tmp_path):
    with pytest.raises(UsageError, match="cut short"):
        read(cut(write_video(tmp_path / "a.mp4", numbered(COUNT)), 0.6))


def test_damage_that_reaches_the_last_frame_is_noticed(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(COUNT))
    index_start = (path.read_bytes().rindex(b"moov") - 4) / path.stat().st_size
    frames, faults = read(erase(path, 0.6, index_start))
    assert len(frames) < COUNT - 10
    assert "ends after" in faults[-1]


def test_a_video_that_is_shorter_than_its_container_is_sound(tmp_path):
    """Matroska states only the whole file's duration, which a longer sound track sets."""
    path = write_video(tmp_path / "a.mkv", numbered(COUNT))
    patched(path, b"\x44\x89\x88", 0, struct.pack(">d", 20_000))
    assert open_source(str(path)).length == 500
    frames, faults = read(path)
    assert (len(frames), faults) == (COUNT, [])


def test_a_trimmed_mp4_is_sound(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(COUNT))
    patched(path, b"elst", 8, struct.pack(">I", 8_000))  # milliseconds to show
    assert open_source(str(path)).length == COUNT
    frames, faults = read(path)
    assert (len(frames), faults) == (200, [])


def test_a_video_is_turned_as_its_metadata_says(tmp_path):
    picture = numbered(4)[3]
    path = write_video(tmp_path / "a.mp4", [picture] * 2)
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    upright = next(open_source(str(patched(path, b"tkhd", 40, clockwise))).pictures())
    assert np.abs(upright.astype(int) - np.rot90(picture, -1)).mean() < 5


def test_the_player_reads_on_after_damage(tmp_path):
    path = erase(write_video(tmp_path / "a.avi", numbered(60)), 0.4, 0.5)
    played, warnings = [], []
    with Player(str(path), rate=1000, loop=False) as player:
        player.play(played.append, warnings.append)
    assert numbers(played)[-1] == 59
    assert "are damaged" in warnings[0]


def played(path):
    frames, warnings = [], []
    with Player(str(path), rate=1e5, loop=False) as player:
        player.play(lambda frame: frames.append(frame.data.tobytes()), warnings.append)
    return frames, warnings


@needs_frame_types
@pytest.mark.parametrize("suffix", [".mp4", ".m2v"])
def test_the_player_gives_no_frame_that_the_decoder_painted_over(tmp_path, suffix):
    texture = np.random.default_rng(0).integers(0, 256, (64, 200, 3), np.uint8)
    path = write_video(tmp_path / f"a{suffix}", [texture[:, n : n + 64] for n in range(100)])
    sound, warnings = played(path)
    assert (len(sound), warnings) == (100, [])
    frames, warnings = played(erase(path, 0.4, 0.405))
    assert "the picture is damaged near frame" in warnings[0]
    assert set(frames) < set(sound)
    assert frames[:15] + frames[-15:] == sound[:15] + sound[-15:]


def test_passes_that_overlap_give_back_the_error_stream(video):
    stderr = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stderr")
    before, passes = stderr.value, [open_source(str(video)).frames() for _ in range(2)]
    list(map(next, passes))
    for each in passes:
        assert stderr.value != before
        each.close()
    assert stderr.value == before


def test_a_cameras_jpeg_that_lost_bytes_is_left_out(monkeypatch):
    picture = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    whole = cv2.imencode(".jpg", picture)[1]
    sent = iter([whole, np.delete(whole, slice(1500, -2)), whole])
    device = mock.Mock(get=lambda _: 0, retrieve=lambda: (True, cv2.imdecode(next(sent), 1)))
    monkeypatch.setattr(cv2, "VideoCapture", lambda: device)
    faults = []
    frames = Camera(Path("camera"), (), 0).frames(faults.append)
    assert [next(frames).name, next(frames).name] == ["0", "2"]
    assert [fault.cause for fault in faults] == ["Frame 1 of camera is damaged."]
