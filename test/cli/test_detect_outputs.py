"""`detect` loses no file, and finishes its outputs or says that it could not."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile

import cv2
import numpy as np
import pytest

from support.bags import write_bag
from support.data import REPOSITORY
from support.frames import encode
from support.tiny_models import patch_scene
from support.videos import CODECS, erase, write_video
from trt_detector.cli.main import main
from trt_detector.core.errors import UsageError
from trt_detector.demo.recording import Recording
from trt_detector.media import outputs
from trt_detector.media.pictures import PICTURE_SUFFIXES, read_picture
from trt_detector.media.sinks import Sink
from trt_detector.media.sources import open_source

PICTURE, BOXES = patch_scene()


@pytest.fixture
def detect(patch_model, capsys):
    def detect(*arguments, status=0):
        assert main(["detect", *map(str, [patch_model, *arguments]), "--device", "cpu"]) == status
        return capsys.readouterr()

    return detect


def photos(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        cv2.imwrite(str(folder / name), PICTURE)
    return folder


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def frames_in(video):
    faults = []
    count = sum(1 for _ in open_source(str(video)).frames(faults.append))
    assert faults == []
    return count


def test_no_file_of_the_users_is_replaced(detect, tmp_path):
    day1 = photos(tmp_path / "day1", "a.jpg", "b.jpg")
    day2 = photos(tmp_path / "day2", "b.jpg", "000001.jpg")
    clip, holiday = (write_video(tmp_path / name, [PICTURE] * 2) for name in ("a.avi", "b.mp4"))
    for name, link in (("soft", os.symlink), ("hard", os.link)):
        link(day2 / "b.jpg", photos(tmp_path / name) / "a.jpg")
    before = contents(tmp_path)
    for source, output in [
        (day1, day2),
        (clip, day2),
        (day1 / "a.jpg", day2 / "b.jpg"),
        (day1, holiday),
        (day1, tmp_path / "soft"),
        (day1, tmp_path / "hard"),
    ]:
        assert "overwrite" in detect(source, "-o", output, status=2).err
    with pytest.raises(UsageError, match="overwrite"):
        Recording(str(holiday))
    assert outputs.free_name(holiday) == tmp_path / "b-2.mp4"
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["drawn", "drawn.png", *(f"drawn{suffix}" for suffix in CODECS)])
def test_a_command_can_be_run_again_but_not_onto_its_input(detect, tmp_path, name):
    photo = photos(tmp_path / "in", "a.jpg") / "a.jpg"
    for _ in range(2):
        detect(photo, "-o", tmp_path / "out" / name)
    assert os.listdir(tmp_path / "out") == [name]
    assert frames_in(tmp_path / "out" / name) == 1
    again = tmp_path / "out" / name
    assert "overwrite the input" in detect(again, "-o", again, status=2).err


def test_an_output_that_the_user_has_edited_is_theirs(detect, tmp_path):
    day1, out = photos(tmp_path / "day1", "a.png"), photos(tmp_path / "out", "other.png")
    detect(day1, "-o", out)
    cv2.imwrite(str(out / "a.png"), cv2.imread(str(out / "a.png"))[:50])
    detect(day1, "-o", out, status=2)


@pytest.mark.parametrize("suffix", PICTURE_SUFFIXES)
def test_every_picture_format_opens_with_our_mark(tmp_path, suffix):
    with Sink(str(tmp_path / f"a{suffix}"), 1, single_frame=True) as sink:
        sink.write("0", np.full((8, 8, 3), 90, np.uint8))
    assert np.abs(read_picture(sink.path).astype(int) - 90).max() <= 2


def test_frames_of_other_sizes_keep_their_shape_in_a_video(tmp_path):
    with Sink(str(tmp_path / "a.avi"), 29.970029, single_frame=False) as sink:
        for shape in ((63, 127, 3), (200, 100, 3)):
            sink.write("0", np.full(shape, 255, np.uint8))
    first, second = open_source(str(sink.path)).pictures()
    assert first.shape == (64, 128, 3)
    assert (second[:, :, 1] > 127).sum(axis=1).tolist() == [32] * 64


@pytest.mark.parametrize("name", ["out.jpg", *(f"out{suffix}" for suffix in CODECS)])
def test_a_write_that_fails_is_an_error_and_keeps_the_last_output(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)

    def write():
        with Sink(str(tmp_path / name), 10, single_frame=True) as sink:
            for number in range(3):
                sink.write(str(number), np.roll(noise, 77 * number))

    write()
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(UsageError, match="Cannot write"):
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_a_disk_that_fills_leaves_a_playable_video(detect, tmp_path, monkeypatch):
    clip, usage = write_video(tmp_path / "a.avi", [PICTURE] * 9), shutil.disk_usage(tmp_path)
    free = iter([1 << 30] * 4 + [100_000])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=next(free)))
    printed = detect(clip, "-o", tmp_path / "out.mp4", "--json", status=2)
    assert "No space left" in printed.err
    assert frames_in(tmp_path / "out.mp4") == len(json.loads(printed.out)["frames"]) == 4


def test_a_damaged_video_is_done_to_its_end(detect, tmp_path):
    clip = erase(write_video(tmp_path / "a.avi", [PICTURE] * 40), 0.4, 0.5)
    printed = detect(clip, "--json", status=2)
    last = json.loads(printed.out)["frames"][-1]
    assert (last["frame"], last["stamp"], len(last["boxes"])) == ("39", 1.56, 2)
    assert "are damaged" in printed.err


def test_frames_lost_from_a_raw_stream_are_an_error(detect, tmp_path):
    """It has no container, no length and no times, so only the decoder can tell."""
    # It is long enough to go on after the damage, also where OpenCV hides the key frames.
    noise = np.random.default_rng(0).integers(0, 256, (340, 64, 64, 3), np.uint8)
    clip = write_video(tmp_path / "a.m2v", noise)
    assert len(json.loads(detect(clip, "--json").out)["frames"]) == 340
    printed = detect(erase(clip, 0.1, 0.12), "--json", status=2)
    numbers = [int(each["frame"]) for each in json.loads(printed.out)["frames"]]
    assert numbers[0] == 0
    assert (280 if hasattr(cv2, "CAP_PROP_FRAME_TYPE") else 50) < len(numbers) < numbers[-1]
    assert 330 < numbers[-1] < 339
    assert "the picture is damaged near" in printed.err


def start(patch_model, *arguments, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "trt_detector", "detect", patch_model, *arguments]
    return subprocess.Popen([*command, "--device", "cpu"], stdout=stdout, cwd=REPOSITORY)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_whole_outputs(patch_model, tmp_path, number):
    if signal.getsignal(number) is signal.SIG_IGN:
        pytest.skip("the tests run under nohup")
    outs = ["-o", tmp_path / "out.mp4", "--bag-out", tmp_path / "bag"]
    with start(patch_model, "scene", "--json", *outs) as process:
        printed = process.stdout.read(1)  # The rest cannot all fit into the pipe.
        process.send_signal(number)
        frames = json.loads(printed + process.stdout.read())["frames"]
    assert process.returncode == 128 + number
    assert frames_in(tmp_path / "out.mp4") == len(frames) < open_source("scene").length
    assert sorted(os.listdir(tmp_path / "bag")) == ["metadata.yaml", "results.db3"]


def test_sigterm_leaves_no_unpacked_copy_of_a_bag(detect, tmp_path, monkeypatch):
    bag = write_bag(tmp_path, "sqlite3", {"/image": [encode(PICTURE, "bgr8")]}, "file")
    monkeypatch.setattr(tempfile, "tempdir", str(photos(tmp_path / "temporary")))
    monkeypatch.setattr(sqlite3, "connect", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        detect(bag, "--track")
    assert os.listdir(tmp_path / "temporary") == []


def test_a_closed_pipe_does_not_shorten_the_video(patch_model, tmp_path):
    clip = write_video(tmp_path / "a.avi", [PICTURE] * 5)
    with start(patch_model, clip, "--json", "-o", tmp_path / "out.mp4") as process:
        process.stdout.close()
    assert (process.returncode, frames_in(tmp_path / "out.mp4")) == (0, 5)


def test_json_onto_a_full_disk_is_an_error(detect, tmp_path, monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        printed = detect(photos(tmp_path / "in", "a.png"), "--json", status=2)
    assert "No space left" in printed.err
