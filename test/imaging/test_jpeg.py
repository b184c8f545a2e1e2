"""A camera's JPEG, decoded by the GPU or by the CPU at a smaller scale."""

import contextlib
import functools
import io
import logging
import queue
import threading
from concurrent.futures import thread

import cv2
import numpy as np
import pytest
from PIL import Image

from support.flow_estimators import open_estimator
from support.networks import OnnxNetwork
from support.tiny_models import patch_finder, patch_scene
from trt_detector.core.detections import Detections
from trt_detector.core.errors import FrameError
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.cuda.backend import CudaBackend
from trt_detector.detection.selection import Selection
from trt_detector.gpu.nvjpeg import load_nvjpeg
from trt_detector.imaging import upload
from trt_detector.imaging.convert import to_bgr
from trt_detector.imaging.jpeg import JpegFrame
from trt_detector.imaging.thumbnail import thumbnail
from trt_detector.imaging.upload import Uploads
from trt_detector.media.pictures import compressed_frame, read_frame
from trt_detector.models.model import describe_model
from trt_detector.pipeline.activity import Activity
from trt_detector.pipeline.arrival import Arrival
from trt_detector.pipeline.tracks import TrackPipeline
from trt_detector.tracking.settings import TrackerSettings

MODEL = describe_model(patch_finder(), "")
BOTH_COLOURS = Selection(0.25, 0.45, 100, (True, True))
NOISE = np.random.default_rng(0).integers(0, 256, (96, 400, 3), np.uint8)
TEXTURE = cv2.normalize(cv2.GaussianBlur(NOISE, (0, 0), 3), None, 0, 255, cv2.NORM_MINMAX)


def encoded(picture, *options):
    return cv2.imencode(".jpg", picture, options)[1].tobytes()


def lazy(picture, *options, described="jpeg"):
    return compressed_frame(encoded(picture, *options), described, lazily=True)


def damaged_inside(picture):
    """Its header and its end pass, but it is progressive, and a later table is impossible."""
    content = bytearray(encoded(picture, cv2.IMWRITE_JPEG_PROGRESSIVE, 1))
    at = content.rindex(b"\xff\xc4") + 5
    content[at : at + 16] = b"\xfe" * 16
    return compressed_frame(content, "jpeg", lazily=True)


def on_gpu(gpu, uploads=None):
    return CudaBackend(MODEL, gpu, functools.partial(OnnxNetwork, MODEL), uploads)


@pytest.fixture(autouse=True)
def _small_pictures_reach_the_gpu(monkeypatch):
    monkeypatch.setattr(upload, "_LEAST_NVJPEG_PIXELS", 100 * 100)


@pytest.fixture
def cpu_decodes(monkeypatch):
    """The reductions at which the CPU has decoded."""
    seen, decode = [], JpegFrame._decode
    monkeypatch.setattr(JpegFrame, "_decode", lambda self, by: seen.append(by) or decode(self, by))
    return seen


@pytest.mark.parametrize(("scale", "reduction"), [(2, 2), (3, 2), (4, 4), (10, 8)])
def test_the_cpu_decodes_no_more_than_the_model_reads(emulated_gpu, cpu_decodes, scale, reduction):
    emulated_gpu.has_nvjpeg, (picture, boxes) = False, patch_scene(scale)
    with on_gpu(emulated_gpu) as without_nvjpeg:
        for backend in (CpuBackend(MODEL), without_nvjpeg):
            np.testing.assert_allclose(backend.detect(lazy(picture), BOTH_COLOURS).xyxy, boxes)
    assert cpu_decodes == [reduction] * 2


def test_no_header_that_the_cpu_refuses_reaches_the_gpu():
    random, whole, passed = np.random.default_rng(0), encoded(TEXTURE[:32, :32]), []
    for _ in range(300):
        content = np.frombuffer(whole, np.uint8).copy()
        content[random.integers(0, whole.index(b"\xff\xda") + 14)] = random.integers(256)
        with contextlib.suppress(FrameError):
            passed.append(compressed_frame(content, "jpeg", lazily=True))
    assert 100 < sum(isinstance(frame, JpegFrame) for frame in passed) < 280
    assert all(frame.data.size for frame in passed)


def test_the_cpu_decodes_a_small_picture(emulated_gpu, cpu_decodes):
    picture, boxes = patch_scene(2)
    with on_gpu(emulated_gpu) as backend:
        np.testing.assert_allclose(backend.detect(lazy(picture), BOTH_COLOURS).xyxy, boxes)
    assert (cpu_decodes, emulated_gpu.calls["decode_jpeg"]) == ([2], 0)


def test_a_reduction_divides_both_sides():
    sizes = [lazy(TEXTURE[:height, :80]).reduced(99).size_wh for height in (48, 44, 42, 41)]
    assert sizes == [(10, 6), (20, 11), (40, 21), (80, 41)]


def test_the_gpu_decodes_what_it_can_and_damage_spoils_no_later_frame(gpu, cpu_decodes):
    if gpu.binding != "emulated" and not load_nvjpeg():
        pytest.skip("nvJPEG is not installed")
    picture, boxes = patch_scene(4)
    with on_gpu(gpu) as backend:
        with pytest.raises(FrameError, match="damaged"):
            backend.detect(damaged_inside(picture), BOTH_COLOURS)
        cpu_decodes.clear()
        for frame in (lazy(picture), lazy(picture[:, :, ::-1], described="rgb8; jpeg compressed")):
            found = backend.detect(frame, BOTH_COLOURS)
            np.testing.assert_allclose(found.xyxy[np.argsort(found.class_ids)], boxes)
        assert not cpu_decodes
        found = backend.detect(lazy(picture, cv2.IMWRITE_JPEG_PROGRESSIVE, 1), BOTH_COLOURS)
        np.testing.assert_allclose(found.xyxy, boxes)


@pytest.mark.parametrize("has_nvjpeg", [True, False])
def test_the_detector_and_the_flow_share_one_decode(emulated_gpu, cpu_decodes, has_nvjpeg):
    gpu, uploads = emulated_gpu, Uploads()
    gpu.has_nvjpeg = has_nvjpeg
    with on_gpu(gpu, uploads) as detector, open_estimator(gpu, uploads=uploads) as flow:
        for shift in (0, 5):
            frame = lazy(TEXTURE[:, 20 - shift : 340 - shift])
            detector.detect(frame, BOTH_COLOURS)
            field = flow.advance(frame)
            small = thumbnail(frame, 80 * 24)
    assert (gpu.calls["decode_jpeg"], cpu_decodes) == ((2, []) if has_nvjpeg else (0, [2, 2]))
    assert abs(small - cv2.resize(TEXTURE[:, 15:335], (80, 24)).astype(int)).mean() < 12
    assert field.size_wh == (320, 96)
    with open_estimator(gpu) as flow:
        of_raw_frames = flow.compute(TEXTURE[:, 20:340], TEXTURE[:, 15:335])
    assert abs(field.vectors - of_raw_frames.vectors).mean() < 0.1


def test_the_cpus_flow_needs_half_the_size(cpu_decodes):
    pictures = TEXTURE[:, 20:340], TEXTURE[:, 15:335]
    with open_estimator(None, "accurate") as flow:
        fields = flow.compute(*map(lazy, pictures)), flow.compute(*pictures)
    assert cpu_decodes == [2, 2]
    assert abs(fields[0].vectors - fields[1].vectors).mean() < 0.05


def test_a_damaged_jpeg_is_skipped_and_the_tracks_go_on():
    box = Detections(np.array([[40, 20, 90, 70]], "f4"), np.array([0.9], "f4"), np.zeros(1, "i4"))
    frames = [lazy(TEXTURE)] * 4 + [damaged_inside(TEXTURE)] + [lazy(TEXTURE)] * 2
    ids, skipped = [], []
    with TrackPipeline(lambda: open_estimator(None), TrackerSettings()) as pipeline:
        for number, frame in enumerate(frames, 1):
            try:
                arrival = Arrival(lambda frame=frame: frame, number * 10**8, "", number / 10)
                ids.append(pipeline.process(arrival, box)[1].ids.tolist())
            except FrameError:
                skipped.append(number)
    assert (skipped, ids[-3:]) == ([5], [[1]] * 3)


@pytest.mark.parametrize(
    "described",
    [
        "jpeg",
        "rgb8; jpeg compressed rgb8",
        "mono16; jpeg compressed",
        "bayer_rggb8; jpeg compressed",
    ],
)
def test_a_lazy_frame_has_the_pixels_of_an_eager_one(described):
    inks = io.BytesIO()
    Image.fromarray(TEXTURE).convert("CMYK").save(inks, "JPEG")
    for content in (encoded(TEXTURE), encoded(TEXTURE[:, :, 0]), inks.getvalue()):
        frames = [compressed_frame(content, described, lazily) for lazily in (True, False)]
        np.testing.assert_array_equal(*map(to_bgr, frames))
        with pytest.raises(FrameError, match="cut short"):
            compressed_frame(content[:-99], described, lazily=True)


def test_a_damaged_jpeg_costs_no_other_frame_of_its_batch():
    frames = {"busy": lazy(TEXTURE), "bad": damaged_inside(TEXTURE), "good": lazy(TEXTURE)}
    published, sizes, gate = queue.Queue(), queue.Queue(), queue.Queue()

    def process(batch):
        sizes.put(len(batch))
        if batch[0][0] == "busy":
            gate.get(timeout=30)
        assert all(arrival.frame().data.size for _, arrival in batch)
        return [functools.partial(published.put, topic) for topic, _ in batch]

    with Activity(frames, process, logging.getLogger(), batch_size=2) as activity:
        for topic, frame in frames.items():
            activity.receive(topic, Arrival(lambda frame=frame: frame, 1, "", 0))
            assert topic != "busy" or sizes.get(timeout=30) == 1
        gate.put(None)
        assert [published.get(timeout=30) for _ in range(2)] == ["busy", "good"]
        assert (sizes.get(), activity.status("bad").fault.name) == (2, "unreadable_frames")


KINDS = {
    "plain": {},
    "full chroma": {"subsampling": 0},
    "half chroma": {"subsampling": 1, "optimize": True},
    "grey": {"mode": "L"},
    "inks": {"mode": "CMYK"},
    "progressive": {"progressive": True},
    "turned": {"exif": b"Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6" + bytes(6)},
    "restarts": {"interval": 3},
    "long restarts": {"interval": 60},
}


def saved(picture, mode="RGB", interval=0, **options):
    if interval:
        return encoded(picture, cv2.IMWRITE_JPEG_RST_INTERVAL, interval)
    Image.fromarray(picture).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def with_gaps(content):
    """Each keeps the header and an end marker, as a USB camera's frame does that lost packets."""
    scan = content.index(b"\xff\xda")
    at = scan + 150
    yield content[:at] + content[-2:]
    if b"\xff\xc2" not in content[:scan]:  # A progressive one has all its blocks by then.
        yield content[:at] + content[-300:]
        yield content[:at] + content[at + 900 :]
        yield content[:at] + content


@pytest.mark.parametrize("kind", KINDS)
def test_a_jpeg_that_lost_bytes_inside_is_refused(kind, tmp_path):
    for content in with_gaps(saved(TEXTURE, **KINDS[kind])):
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(FrameError, match="damaged"):
            read_frame(tmp_path / "a.jpg")
        for lazily, reduction in [(False, 1), (True, 1), (True, 2), (True, 8)]:
            with pytest.raises(FrameError, match="damaged"):
                compressed_frame(content, "jpeg", lazily).reduced(reduction)


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_jpeg_of_any_size_passes_even_if_it_ends_in_grey(kind):
    random = np.random.default_rng(0)
    for width, height in random.integers(1, 97, (20, 2)).tolist():
        picture = TEXTURE[:height, : 3 * width].copy()
        picture[random.integers(height) :] = 128
        content = saved(picture, **KINDS[kind]) + bytes(width % 3)
        frame = compressed_frame(content, "jpeg", lazily=True)
        assert not (isinstance(frame, JpegFrame) and frame.has_gaps())
        assert to_bgr(frame).shape == picture.shape


@pytest.mark.parametrize("interval", [0, 4])
def test_a_gap_gives_no_result_on_the_gpu_and_spoils_no_later_frame(gpu, interval):
    picture, boxes = patch_scene(8)
    whole = encoded(picture, cv2.IMWRITE_JPEG_RST_INTERVAL, interval)
    with on_gpu(gpu) as backend:
        for content in with_gaps(whole):
            with pytest.raises(FrameError, match="damaged"):
                backend.detect(compressed_frame(content, "jpeg", lazily=True), BOTH_COLOURS)
            found = backend.detect(compressed_frame(whole, "jpeg", lazily=True), BOTH_COLOURS)
            np.testing.assert_allclose(found.xyxy[np.argsort(found.class_ids)], boxes)


def test_the_search_for_gaps_runs_while_nvjpeg_decodes(emulated_gpu, monkeypatch):
    both_have_begun, others = threading.Barrier(2, timeout=10), set(threading.enumerate())

    def after_meeting(function):
        def call(*arguments):
            both_have_begun.wait()
            return function(*arguments)

        return call

    monkeypatch.setattr(JpegFrame, "has_gaps", after_meeting(JpegFrame.has_gaps))
    picture, boxes = patch_scene(8)
    with on_gpu(emulated_gpu) as backend:
        decoder = type(emulated_gpu.open_jpeg_decoder(backend.stream.handle))
        monkeypatch.setattr(decoder, "decode", after_meeting(decoder.decode))
        found = backend.detect(lazy(picture), BOTH_COLOURS)
    np.testing.assert_allclose(found.xyxy[np.argsort(found.class_ids)], boxes)
    assert set(threading.enumerate()) <= others


def test_gaps_are_found_after_the_main_thread_has_ended(emulated_gpu, monkeypatch):
    whole = encoded(patch_scene(8)[0])
    with on_gpu(emulated_gpu) as backend:
        monkeypatch.setattr(thread, "_shutdown", True)  # as Python sets it then
        assert len(backend.detect(compressed_frame(whole, "jpeg", lazily=True), BOTH_COLOURS)) == 2
        content = next(iter(with_gaps(whole)))
        with pytest.raises(FrameError, match="damaged"):
            backend.detect(compressed_frame(content, "jpeg", lazily=True), BOTH_COLOURS)
