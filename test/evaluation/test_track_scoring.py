"""`eval tracks`: its figures, its files, and its way through the pipeline."""

import json

import cv2
import numpy as np
import pytest

from support.mot_sequences import write_sequence
from support.tiny_models import patch_scene
from trt_detector import Detections
from trt_detector.cli.main import main
from trt_detector.core.errors import UsageError
from trt_detector.evaluation.mot_files import read_boxes
from trt_detector.evaluation.track_scores import score_tracks

FIGURES = ("hota", "idf1", "mota", "switches", "misses", "false_positives")
# From TrackEval 1.3.0's MotChallenge2DBox, with each name's benchmark.
TRACKEVAL = {
    "MOT15-00": (0.3513909434116475, 0.3994413407821229, -0.09923664122137404, 20, 38, 230),
    "MOT17-01": (0.4038486040655729, 0.4973544973544973, 0.3253968253968254, 17, 45, 108),
    "MOT20-02": (0.4202001602271651, 0.5124792013311148, 0.43006993006993005, 12, 61, 90),
}
TRACKEVAL_COMBINED = (0.3895445427215654, 0.46496815286624205, 0.22375, 49, 144, 428)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(["eval", "tracks", *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


@pytest.fixture
def walk(tmp_path):
    """Six frames in which the patches move to the right."""
    folder, (picture, boxes) = tmp_path / "walk", patch_scene()
    for name in ("img1", "gt", "det"):
        (folder / name).mkdir(parents=True)
    rows = []
    for frame in range(1, 7):
        cv2.imwrite(str(folder / f"img1/{frame:06}.png"), np.roll(picture, frame // 3, axis=1))
        for number, (left, top, right, bottom) in enumerate(boxes, 1):
            rows.append([frame, number, left + frame // 3, top, right - left, bottom - top, 1])
    for name in ("gt/gt.txt", "det/det.txt"):
        np.savetxt(folder / name, rows, "%g", ",")
    (folder / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\nseqLength=6\n")
    return folder


def figures(report):
    return tuple(report[name] for name in FIGURES)


def test_the_figures_are_trackevals(run, tmp_path):
    for seed, name in enumerate(TRACKEVAL):
        write_sequence(tmp_path, name, seed)
    report = run(tmp_path, "--tracks", tmp_path / "results", "--json")
    assert figures(report) == pytest.approx(TRACKEVAL_COMBINED, abs=1e-12)
    for each, (name, expected) in zip(report["sequences"], TRACKEVAL.items()):
        assert (each["name"], figures(each)) == (name, pytest.approx(expected, abs=1e-12))
    table = run(tmp_path, "--tracks", tmp_path / "results")
    assert table.splitlines()[-1].split() == [
        "combined",
        "39.0",
        "46.5",
        "22.4",
        "49",
        "144",
        "428",
    ]
    one_file = tmp_path / "results/MOT17-01.txt"
    assert "a file for each" in run(tmp_path, "--tracks", one_file, status=2)


def test_no_tracks_score_nothing(walk):
    truth = read_boxes(walk / "gt/gt.txt", has_ids=True)
    score = score_tracks(truth, [Detections.empty()] * 6)
    assert (score.hota, score.idf1, score.mota, score.misses) == (0, 0, 0, score.labelled)


def test_given_detections_are_tracked_and_the_saved_tracks_score_alike(run, walk, tmp_path):
    arguments = walk, "--device", "cpu", "--tracks-out", tmp_path / "out"
    report = run(*arguments, "--json")
    assert figures(report)[1:] == (1, 1, 0, 0, 0)
    assert run(walk, "--tracks", tmp_path / "out", "--json") == report
    assert "walk.txt exists" in run(*arguments, status=2)
    (walk / "none.txt").write_text("")
    assert run(walk, "--device", "cpu", "--detections", "none.txt", "--json")["hota"] == 0


def test_a_model_is_held_to_people_unless_classes_are_given(run, walk, patch_model, tmp_path):
    arguments = walk, "--model", patch_model, "--device", "cpu", "--json"
    assert run(*arguments)["mota"] == 1
    (tmp_path / "names.txt").write_text("person\ncar\n")
    arguments += "--labels", tmp_path / "names.txt"
    assert run(*arguments)["misses"] == 6
    assert run(*arguments, "--classes", "person,car")["misses"] == 0


def test_every_class_of_a_cvat_export_counts(run, walk):
    (walk / "gt/gt.txt").write_text("".join(f"1,{n},{n}0,0,9,9,1,{n},1\n" for n in (1, 2, 3)))
    (walk / "none.txt").write_text("")
    assert run(walk, "--tracks", "none.txt", "--json")["misses"] == 1
    (walk / "gt/labels.txt").write_text("worker\nvisitor\nforklift\n")
    assert run(walk, "--tracks", "none.txt", "--json")["misses"] == 3


def test_objects_that_the_view_hides_count_neither_way(run, walk, patch_model, tmp_path):
    mask = np.zeros((128, 256), np.uint8)
    mask[:, :128] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    masked = "--ignore-mask", tmp_path / "mask.png"
    for flags in (("--roi", "0,0,128,128"), masked, (*masked, "--model", patch_model)):
        report = run(walk, "--device", "cpu", *flags, "--json")
        assert (report["misses"], report["false_positives"], report["mota"]) == (0, 0, 1)
    assert "No labelled object" in run(walk, "--device", "cpu", "--roi", "0,0,8,8", status=2)
    assert "outside the 256x128" in run(walk, "--device", "cpu", "--roi", "0,0,999,8", status=2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("img1/000003.png", None, "has 5 frames, but its files are for 6"),
        ("img1/000003.png", "damaged", "000003.png"),
        ("seqinfo.ini", None, "frame rate of walk is unknown"),
        ("seqinfo.ini", "frameRate=10", "needs a line [Sequence]"),
        ("seqinfo.ini", "[Sequence]\nframeRate=fast", "`frameRate` is 'fast'"),
        ("seqinfo.ini", "[Sequence]\nimDir=gone", "no frames for walk"),
        ("seqinfo.ini", "[S]\nframeRate=9\nimWidth=1920\nimHeight=1080", "states 1920x1080"),
        ("gt/gt.txt", "1,1,0,0,9,9,1\n1,2,1500,0,9,9,1", "50% of its labels lie outside"),
        ("det/det.txt", "1,-1,0.2,0.3,0.1,0.4,0.9", "all from 0 to 1"),
        ("det/det.txt", None, "Give --model or --detections"),
        ("det/det.txt", "7,-1,0,0,9,9,1", "goes on to frame 7"),
        ("gt/gt.txt", None, "holds no gt/gt.txt"),
        ("gt/gt.txt", "1,1,0,0,9,9,0", "no box that counts"),
        ("gt/gt.txt", "1,4,0,0,9,9,1\n1,4,9,9,9,9,1", "id 4 more than once in frame 1"),
    ],
)
def test_a_sequence_that_would_score_wrongly_is_refused(run, walk, name, content, cause):
    (walk / name).unlink()
    if content:
        (walk / name).write_text(content)
    assert cause in run(walk, "--device", "cpu", status=2)


def test_flags_that_would_do_nothing_are_refused(run, walk):
    assert "does not apply" in run(walk, "--nms-threshold", "0.5", status=2)
    assert "does not apply" in run(walk, "--tracks", "gt/gt.txt", "--preset", "fast", status=2)


@pytest.mark.parametrize(
    "text",
    [
        "2,5,1.5,2,3,4,1,-1,-1,-1",
        "\ufeffframe,id,x,y,w,h,score\r\n2, 5, 1.5, 2, 3, 4, 1,\r\n\r\n",
        "# saved by NumPy\n2.0e+00 5.0e+00 1.5 2 3 4 1",
        "2;5;1,5;2;3;4;1",
        "2\t5\t1.5\t2\t3\t4",
        '"2","5","1.5","2","3","4","1"',
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "gt.txt").write_bytes(text.encode())
    first, second = read_boxes(tmp_path / "gt.txt", has_ids=True)
    assert (len(first), second.ids.tolist(), second.scores.tolist()) == (0, [5], [1])
    assert second.xyxy.tolist() == [[1.5, 2, 4.5, 6]]


@pytest.mark.parametrize(
    "line",
    ["0,1,0,0,9,9", "1,1,0,0,9", "1,1,nan,0,9,9", "1,1,,0,9,9,1", "1.5,1,0,0,9,9", "1e9,1,0,0,9,9"],
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "gt.txt").write_text(f"1,2,0,0,9,9\n{line}")
    with pytest.raises(UsageError, match="Line 2 of"):
        read_boxes(tmp_path / "gt.txt")
