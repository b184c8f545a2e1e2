"""Rotation, region and tiles, from a frame's bytes to the network's input and back."""

import dataclasses
import functools

import cv2
import numpy as np
import pytest

from support.boxes import assert_same
from support.frames import ALL_ENCODINGS, make_frame
from support.networks import OnnxNetwork
from support.tiny_models import (
    BLUE,
    RED,
    patch_finder,
    patch_scene,
    raw_patch_finder,
    save,
    with_nms_inside,
)
from trt_detector import Detections, Detector
from trt_detector.core.errors import FrameError
from trt_detector.core.frame import Frame
from trt_detector.core.geometry.input_region import RESIZE_MODES, place
from trt_detector.core.geometry.view import AUTO, Crop, View
from trt_detector.core.tensors import TensorSpec
from trt_detector.detection.backend import Job
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.cuda.backend import CudaBackend
from trt_detector.detection.cuda.preprocess import CudaPreprocess
from trt_detector.detection.preprocess import preprocess
from trt_detector.detection.selection import Selection
from trt_detector.detection.view_options import Roi, Rotation, Tiles
from trt_detector.engines.network import DeviceTensor
from trt_detector.gpu.stream import Stream
from trt_detector.imaging.convert import to_bgr
from trt_detector.imaging.jpeg import JpegFrame
from trt_detector.imaging.upload import FrameReader, Shown, Uploads
from trt_detector.media.pictures import compressed_frame
from trt_detector.models.model import describe_model
from trt_detector.models.onnx.shapes import ImageInput
from trt_detector.models.preprocessing import Preprocessing

IMAGE = ImageInput("images", (52, 36), np.dtype(np.float32), channels_last=False)
RAW = Preprocessing(channel_order="bgr", pixel_std=(1.0, 1.0, 1.0))
MODEL = describe_model(patch_finder(), "patches")
BOTH_COLOURS = Selection(0.25, 0.45, 100, (True, True))
ROTATIONS = (0, 90, 180, 270)


def random_crop(random, size_wh):
    x, y = (int(random.integers(side)) * int(random.integers(2)) for side in size_wh)
    width, height = (
        int(random.choice([n, random.integers(1, n + 1)])) for n in np.subtract(size_wh, (x, y))
    )
    return Crop(x, y, width, height)


def jpeg_of(picture):
    best = [cv2.IMWRITE_JPEG_QUALITY, 100]
    return compressed_frame(cv2.imencode(".jpg", picture, best)[1], "jpeg", lazily=True)


def on_gpu(gpu, model=MODEL, uploads=None):
    return CudaBackend(model, gpu, functools.partial(OnnxNetwork, model), uploads)


def far_scene():
    """Two patches that fill a cell of a 2x2 tile, and are too small for the whole view."""
    picture = np.full((230, 230, 3), 90, np.uint8)
    picture[16:32, 32:48], picture[198:214, 182:198] = RED, BLUE
    return picture, [[32, 16, 48, 32], [182, 198, 198, 214]]


@pytest.mark.parametrize(
    ("kind", "right", "typed", "wrong"),
    [
        (Rotation(), 270, [270, -90, "270", 270.0, " 270\u00b0"], [45, "left", True, 450]),
        (Roi(), (1, 2, 8, 9), ["1,2,8,9", "1 2 8 9", "(1, 2, 8, 9)", [1.0, 2, 8, 9]], ["1,2,3"]),
        (Roi(), (), ["", [], "none", False], ["0,0,0,5", "-1,0,5,5", "0,0,.5,.5"]),
        (Tiles(), (3, 2), ["3x2", "3 X 2", [3, 2], "3\u00d72"], ["3", "0x2", "99x1", [0, 0], True]),
        (Tiles(), AUTO, ["auto", " Auto"], ["automatic"]),
        (Tiles(), (), ["", "off", False], ["x"]),
    ],
)
def test_values_as_people_type_them(kind, right, typed, wrong):
    assert {kind.parse(value) for value in [*typed, right, kind.plain(right)]} == {right}
    for value in wrong:
        with pytest.raises(ValueError):  # noqa: PT011
            kind.parse(value)


def test_a_region_outside_the_frame_is_refused():
    job = Job(Frame.from_array(patch_scene()[0]), BOTH_COLOURS, View(90, (200, 0, 57, 128)))
    with pytest.raises(FrameError, match="x=257, y=128, outside the 256x128 frame"):
        CpuBackend(MODEL).detect_batch([job])


def test_tiles_cover_the_view_with_overlap_and_all_get_their_turn():
    random = np.random.default_rng(0)
    for _ in range(300):
        size = tuple(random.integers(1, random.choice([30, 5000]), 2).tolist())
        whole, grid = random_crop(random, size), tuple(random.integers(1, 13, 2).tolist())
        view = View(0, whole, grid if random.integers(3) else AUTO, int(random.integers(4)))
        tiles = view.tile_crops(size, (320, 320))
        for axis in (0, 1) * bool(tiles):
            starts, ends = np.unique([tile.xyxy[axis::2] for tile in tiles], axis=0).T
            assert (starts[0], ends[-1]) == whole.xyxy[axis::2]
            assert (ends[:-1] - starts[1:] >= int(0.14 * (ends[0] - starts[0]))).all()
        turns = range(first := int(random.integers(99)), first + view.turns(size, (320, 320)))
        assert {tile for turn in turns for tile in view.due(tiles, turn)} == set(tiles)


def test_auto_follows_the_sizes_of_the_frame_and_the_model():
    def count(size_wh, input_wh, rotation=0):
        return len(View(rotation, tiles=AUTO).tile_crops(size_wh, input_wh))

    sizes = [(640, 480), (1280, 720), (1920, 1080), (3840, 2160)]
    assert [count(size, (640, 640)) for size in sizes] == [0, 2, 8, 28]
    assert (count((360, 640), (640, 352)), count((360, 640), (640, 352), 90)) == (2, 0)


@pytest.mark.parametrize("mode", RESIZE_MODES)
def test_every_way_back_leads_to_the_same_pixels(mode):
    random, how = np.random.default_rng(0), dataclasses.replace(RAW, resize=mode)
    for rotation in ROTATIONS * 5:
        crop = Crop(*random.integers(0, 40, 2).tolist(), *random.integers(40, 60, 2).tolist())
        box = np.add([5, 9, 20, 35], crop[:2] * 2)
        picture = np.zeros((100, 120, 3), np.uint8)
        picture[box[1] : box[3], box[0] : box[2]] = 255
        where = place((120, 100), IMAGE.size_wh, mode, crop, rotation)
        seen = preprocess(Frame.from_array(picture), where, IMAGE, how)[0, 0] > 128
        x, y, width, height = cv2.boundingRect(seen.astype(np.uint8))
        corners = np.array([[x, y], [x + width, y + height]], np.float32)
        found = Detections(corners.reshape(1, 4), np.ones(1, "f4"), np.zeros(1, "i4"))
        plain = where.to_source(found).xyxy
        np.testing.assert_allclose(plain, [box], atol=1.1)
        points = np.pad(corners, [(0, 0), (0, 1)], constant_values=1)
        full = where.to_source(dataclasses.replace(found, keypoints=points[None]))
        np.testing.assert_allclose(full.xyxy, plain, atol=1e-3)
        np.testing.assert_allclose(
            full.keypoints[0, :, :2], points @ where.source_matrix.T, atol=1e-3
        )


def test_the_gpu_and_the_cpu_turn_and_crop_every_encoding_alike(gpu):
    random, kinds = np.random.default_rng(0), set()
    with gpu.current(), Stream(gpu) as stream, FrameReader(stream) as reader:
        target = DeviceTensor.allocate(stream, TensorSpec(IMAGE.name, IMAGE.shape, IMAGE.dtype))
        kernel = CudaPreprocess(stream, target, IMAGE, RAW)

        def input_for(where, shown):
            kernel.place(where, shown)
            kernel.enqueue()
            stream.download(result := np.empty(IMAGE.shape, IMAGE.dtype), target.buffer)
            stream.synchronize()
            return result

        for encoding in ALL_ENCODINGS:
            for rotation in ROTATIONS * 6:
                size = tuple(random.integers(3, (120, 400)).tolist())
                picture = random.integers(0, 256, (*size[::-1], 3), np.uint8)
                frame = make_frame(picture, encoding, int(random.integers(4)))
                crop, mode = random_crop(random, size), str(random.choice(RESIZE_MODES))
                if crop[2:] == (1, 1):  # No `roi` is so small, and OpenCV 4.5.4 cannot resize it.
                    continue
                where = place(size, IMAGE.size_wh, mode, crop, rotation)
                with reader.showing(frame):
                    whole = input_for(where, Shown(reader.view))
                if shown := reader.show_part(frame, crop, where.resized_wh[1]):
                    kinds.add(shown.rows_each)
                    np.testing.assert_array_equal(input_for(where, shown), whole)

                part = to_bgr(frame)[crop.y :, crop.x :][: crop.height, : crop.width]
                upright = Frame.from_array(np.rot90(part, -rotation // 90))
                expected = preprocess(
                    upright, place(upright.size_wh, IMAGE.size_wh, mode), IMAGE, RAW
                )
                on_cpu = preprocess(frame, where, IMAGE, RAW)
                np.testing.assert_array_equal(on_cpu, expected)
                assert abs(on_cpu - whole).max() <= 1, where  # OpenCV rounds in fixed point.
    assert kinds >= {0, 2}


@pytest.mark.parametrize(
    ("encoding", "roi", "size"),
    [
        ("bgr8", (0, 65, 256, 192), 48 * 2 * 256 * 3),  # two rows of every four
        ("bgr8", (32, 65, 64, 64), 64 * 64 * 3),
        ("bgr8", (33, 65, 64, 64), 80 * 64 * 3),  # whole runs of 16 columns
        ("nv12", (33, 65, 64, 64), 96 * 70 * 3 // 2),
        ("bayer_rggb8", (32, 64, 64, 64), 96 * 68),
    ],
)
def test_only_a_regions_bytes_are_uploaded(emulated_gpu, encoding, roi, size):
    job = Job(make_frame(np.zeros((512, 256, 3), np.uint8), encoding), BOTH_COLOURS, View(90, roi))
    with on_gpu(emulated_gpu) as backend:
        backend.detect_batch([job])
        before = emulated_gpu.uploaded_bytes
        backend.detect_batch([job])
    outputs = 4 * MODEL.head.outputs[0].size  # which the stand-in for TensorRT uploads
    assert emulated_gpu.uploaded_bytes - before == size + outputs


@pytest.mark.parametrize(("margin", "reduction"), [(8, 4), (6, 2), (7, 1)])
def test_a_jpeg_shrinks_as_far_as_the_regions_edges_allow(emulated_gpu, margin, reduction):
    emulated_gpu.has_nvjpeg, (scene, _) = False, patch_scene(4)
    picture = np.pad(np.rot90(scene), [(margin, 16 - margin)] * 2 + [(0, 0)])
    expected = np.add([[32, 192, 64, 224], [64, 64, 96, 96]], margin)
    with on_gpu(emulated_gpu) as backend:
        for each in (CpuBackend(MODEL), backend):
            job = Job(jpeg_of(picture), BOTH_COLOURS, View(90, (margin, margin, 128, 256)))
            found = each.detect_batch([job])[0]
            np.testing.assert_allclose(found.xyxy[np.argsort(found.class_ids)], expected)
            assert list(job.frame._decoded) == [reduction]


def test_tiles_take_no_coarse_jpeg_from_the_flow(emulated_gpu, monkeypatch):
    emulated_gpu.has_nvjpeg, uploads, decoded = False, Uploads(), []
    decode, view = JpegFrame._decode, View(tiles=(2, 2))
    monkeypatch.setattr(
        JpegFrame, "_decode", lambda self, by: decoded.append(by) or decode(self, by)
    )
    picture = np.zeros((512, 512, 3), np.uint8)
    with on_gpu(emulated_gpu, uploads=uploads) as backend, emulated_gpu.current():
        backend.warm_up()
        with FrameReader(backend.stream, uploads, lambda size_wh: 8) as flow:
            for _ in range(2):
                with flow.showing(frame := jpeg_of(picture)):
                    backend.stream.synchronize()
                backend.detect_batch([Job(frame, BOTH_COLOURS, view)])
    assert decoded == [8, 4, 4]  # From the second frame on, one decode serves both.


@pytest.mark.parametrize("proto", [patch_finder(), with_nms_inside(patch_finder(), "rows6")])
def test_tiles_on_the_gpu_give_the_cpus_boxes(gpu, proto):
    model, (picture, boxes) = describe_model(proto, "patches"), far_scene()
    views = [View(), *(View(rotation, tiles=(2, 2)) for rotation in ROTATIONS)]
    jobs = [Job(make_frame(picture, "rgb8"), BOTH_COLOURS, view) for view in views]
    with on_gpu(gpu, model) as backend:
        results = backend.detect_batch(jobs)
    assert [found.xyxy.tolist() for found in results] == [[], *[boxes] * 4]
    for found, expected in zip(results, CpuBackend(model).detect_batch(jobs)):
        assert_same(found, expected)


@pytest.mark.parametrize(("device", "batch"), [("gpu", 1), ("gpu", 2), ("dla:0", 1)])
def test_tiles_need_one_upload_and_one_wait(jetson, emulated_gpu, tmp_path, device, batch):
    jetson()
    path, (picture, boxes) = save(raw_patch_finder(), tmp_path), far_scene()
    near, near_boxes = patch_scene()
    cameras = {"far": {"tiles": "2x2"}, "near": {}}
    with Detector(path, device, cameras=cameras, batch=batch) as detector:
        (backend, *_), setups = detector.backends, map(detector.cameras.setup, cameras)
        jobs = [
            setup.job(Frame.from_array(each), 0) for setup, each in zip(setups, (picture, near))
        ]
        for _ in range(2):
            far_found, near_found = backend.detect_batch(jobs)
            np.testing.assert_allclose(far_found.xyxy, boxes, atol=0.1)
            np.testing.assert_allclose(near_found.xyxy, near_boxes, atol=0.1)
        for _ in range(2):
            backend.detect_batch(jobs[:1])
        emulated_gpu.calls.clear()
        waits, wait = [], backend.stream.synchronize
        backend.stream.synchronize = lambda: waits.append(wait())
        before = emulated_gpu.uploaded_bytes
        np.testing.assert_allclose(backend.detect_batch(jobs[:1])[0].xyxy, boxes, atol=0.1)
        assert emulated_gpu.uploaded_bytes - before == picture.size
        assert (emulated_gpu.calls["upload"], len(waits)) == (1, 1)
        assert emulated_gpu.calls["launch_graph"] == (device == "gpu")
        for turn in range(6):  # Each graph would be dropped by the other camera's next frame.
            if turn == 2:
                emulated_gpu.calls.clear()
            backend.detect_batch([jobs[turn % 2]])
        assert not emulated_gpu.calls["capture"]
