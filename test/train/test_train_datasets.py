"""The trainer's dataset readers, which need no PyTorch."""

import json
import re

import cv2
import numpy as np
import pytest
from trainer.dataset import read_dataset
from trainer.pictures import load, load_all

from support.data import DATA
from support.training import run_script
from trt_detector.core.errors import UsageError

NAMES = ["cat", "hot dog"]
LABELLED = {
    "a photo.v2": [("cat", 10, 20, 50, 60), ("hot dog", 100, 0, 200, 100)],
    "nothing here": [],
    "überhang": [("hot dog", -20, 50, 40, 130)],
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def picture(path):
    write(path, "").write_bytes(cv2.imencode(".png", np.full((100, 200, 3), (9, 0, 0), "u1"))[1])


def voc_text(boxes, size=(200, 100), extra=""):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = [f"<object><name>{n}</name>{extra}{box.format(*xyxy)}</object>" for n, *xyxy in boxes]
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>stale.jpg</filename>{sides}{''.join(objects)}</annotation>"


def voc(root, labelled=LABELLED, pictures="JPEGImages", labels="Annotations"):
    for stem, boxes in labelled.items():
        picture(root / pictures / f"{stem}.png")
        write(root / labels / f"{stem}.xml", voc_text(boxes))
    return root


def yolo(root, labelled=LABELLED, pictures="images", labels="labels"):
    write(root / "data.yaml", f"names: {NAMES}")
    for stem, boxes in labelled.items():
        picture(root / pictures / f"{stem}.png")
        rows = [
            f"{NAMES.index(n)} {(a + c) / 400} {(b + d) / 200} {(c - a) / 200} {(d - b) / 100}\r\n"
            for n, a, b, c, d in boxes
        ]
        write(root / labels / f"{stem}.txt", "".join(rows))
    return root


def coco(root, labelled=LABELLED, **changes):
    images, annotations = [], []
    for number, (stem, boxes) in enumerate(labelled.items()):
        picture(root / "images" / f"{stem}.png")
        images.append({"id": number, "file_name": f"{stem}.png", "width": 200, "height": 100})
        for name, a, b, c, d in boxes:
            box = {"image_id": number, "category_id": 7 * NAMES.index(name) + 3}
            annotations.append({**box, "bbox": [a, b, c - a, d - b], **changes})
    categories = [{"id": 10, "name": NAMES[1]}, {"id": 3, "name": NAMES[0]}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write(root / "labels.json", json.dumps(content))
    return root


FORMS = {
    "voc": voc,
    "voc beside": lambda root, *rest: voc(root, *rest, pictures="", labels=""),
    "yolo": yolo,
    "yolo beside": lambda root, *rest: yolo(root, *rest, pictures="", labels=""),
    "coco": coco,
}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my photos [1]"


def read(path, *arguments, **keywords):
    dataset = read_dataset(str(path), *map(str, arguments), **keywords)
    return dataset, load_all(dataset)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_boxes(form, root, caplog):
    dataset, truths = read(FORMS[form](root))
    assert dataset.labels == tuple(NAMES)
    assert [sample.picture.stem for sample in dataset.samples] == list(LABELLED)
    np.testing.assert_allclose(truths[0].xyxy, [(10, 20, 50, 60), (100, 0, 200, 100)], atol=1e-4)
    assert truths[1].xyxy.shape == (0, 4)
    np.testing.assert_allclose(truths[2].xyxy, [(0, 50, 40, 100)], atol=1e-4)
    assert [truth.class_ids.tolist() for truth in truths] == [[0, 1], [], [1]]
    assert len(re.findall("Cut to the picture's edge", caplog.text)) == 1


@pytest.mark.parametrize("form", FORMS)
def test_every_bad_box_is_named_at_once(form, root):
    bad = {"outside": [("cat", 300, 10, 340, 50)], "flat": [("cat", 50, 10, 20, 50)]}
    with pytest.raises(UsageError) as error:
        read(FORMS[form](root, {**LABELLED, **bad}))
    assert re.search(r"(object|line|annotation) \d lies outside outside.png", str(error.value))
    assert re.search(r"(object|line|annotation) \d is a box with no area", str(error.value))


def test_pictures_are_stretched_to_rgb_with_their_boxes(root):
    pixels = np.zeros((3, 200, 100, 3), np.uint8)
    truths = load_all(read_dataset(str(voc(root))), pixels)
    assert (pixels == (0, 0, 9)).all()
    assert truths[0].xyxy[0].tolist() == [5, 40, 25, 120]


def test_files_without_a_partner_are_named(root, caplog):
    (yolo(root) / "labels/nothing here.txt").rename(root / "labels/renamed.txt")
    write(root / "images/._a photo.v2.png", "macOS's notes")
    assert [len(truth.xyxy) for truth in read(root)[1]] == [2, 0, 1]
    assert re.search("Taken as empty.*nothing here.png", caplog.text)
    assert re.search("Not used.*renamed.txt", caplog.text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 .5 .5 .1 .1", "line 2 has class 2, but the names go from 0 to 1"),
        ("0.5 .5 .5 .1 .1", "line 2 has class 0.5"),
        ("cat .5 .5 .1 .1", "line 2 needs `class x y width height`"),
        ("0 .5 nan .1 .1", "line 2 needs"),
        ("0 .5 .5 .1", "line 2 needs"),
        ("0 100 50 20 20", "line 2 lies outside .* from 0 to 1"),
    ],
)
def test_a_bad_yolo_line_is_named(root, line, message):
    write(yolo(root) / "labels/nothing here.txt", f"\n{line}")
    with pytest.raises(UsageError, match=f"nothing here.txt, {message}"):
        read(root)


def test_a_yolo_outline_gives_its_box(root):
    write(yolo(root) / "labels/nothing here.txt", "1 .1 .5 .5 .2 .3 .9")
    dataset = read_dataset(str(root))
    np.testing.assert_allclose(load(dataset.samples[1], NAMES)[1].xyxy, [(20, 20, 100, 90)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotation>", "xml is not valid XML"),
        ("<html/>", "xml is not in VOC's format"),
        (voc_text([("", 1, 1, 9, 9)]), "xml, object 1 has no <name>"),
        (voc_text([("cat", 1, "", 9, 9)]), "xml, object 1 needs a <bndbox>"),
        (voc_text([("cat", 1, 1, 9, 9)], (100, 200)), "png is 200x100, but .* for 100x200"),
    ],
)
def test_a_bad_voc_file_is_named(root, text, message):
    write(voc(root) / "Annotations/nothing here.xml", text)
    with pytest.raises(UsageError, match=f"nothing here.{message}"):
        read(root)


def test_difficult_objects_and_crowds_are_marked(root):
    hard = voc_text([("cat", 1, 1, 9, 9)], extra="<difficult>1</difficult>")
    write(voc(root) / "Annotations/nothing here.xml", hard)
    assert [truth.difficult.tolist() for truth in read(root)[1]] == [[0, 0], [1], [0]]
    with pytest.raises(UsageError, match="no labelled box"):
        read(coco(root / "coco", iscrowd=1))


@pytest.mark.parametrize("key", ["image_id", "category_id"])
def test_a_coco_box_that_points_nowhere_is_named(root, key):
    with pytest.raises(UsageError, match=f"annotation 1 has the unknown {key} 99"):
        read(coco(root, **{key: 99}))


def test_a_damaged_or_missing_picture_is_named(root):
    write(coco(root) / "images/nothing here.png", "not a picture")
    (root / "images/überhang.png").unlink()
    with pytest.raises(UsageError, match=r"nothing here.png.*\n.*überhang.png"):
        read(root)


def test_splits_are_never_mixed(root):
    for split in ("train", "val"):
        yolo(root, pictures=f"images/{split}", labels=f"labels/{split}")
    with pytest.raises(UsageError, match="holds the split 'val'"):
        read(root)
    assert [len(truth.xyxy) for truth in read(root / "images/train")[1]] == [2, 0, 1]
    listed = read(root, write(root / "list.txt", "C:\\data\\val\\überhang.png"))[0]
    assert [sample.picture for sample in listed.samples] == [root / "images/val/überhang.png"]
    with pytest.raises(UsageError, match="'überhang', which matches 2"):
        read(root, write(root / "list.txt", "überhang"))


@pytest.mark.parametrize("form", [voc, coco])
@pytest.mark.parametrize(
    "text", ["a photo.v2\n\n", "/old/a photo.v2.png", "n,filename\n1,a photo.v2.png\n2,a photo.v2"]
)
def test_a_list_chooses_pictures(root, form, text):
    dataset, _ = read(form(root), write(root.parent / "list", text))
    assert [sample.picture.stem for sample in dataset.samples] == ["a photo.v2"]


def test_given_names_set_the_order_and_must_cover_the_labels(root):
    assert read(voc(root), labels=["x", "hot dog", "cat"])[1][0].class_ids.tolist() == [2, 1]
    with pytest.raises(UsageError, match="object 2 has the class 'hot dog'"):
        read(root, labels=["cat"])


def test_what_is_no_dataset_says_why(root):
    with pytest.raises(UsageError, match="does not exist"):
        read(root)
    picture(root / "one.png")
    with pytest.raises(UsageError, match="1 pictures, and no labels"):
        read(root)
    write(root / "one.txt", "0 .5 .5 .1 .1")
    with pytest.raises(UsageError, match="--labels"):
        read(root)


def test_held_out_pictures_are_not_trained_on(root):
    dataset = read_dataset(str(voc(root)))
    rest, held = dataset.split(0.01, seed=4)
    assert len(held.samples) == 1
    assert {*rest.samples} == {*dataset.samples} - {*held.samples}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", "100"], "multiples of 32"),
        (["-o", "{}/no/m.onnx"], "Cannot write"),
        (["--validate", "{}"], "holds training pictures"),
        (["--weights", "{}/m.weights"], "Cannot read the weights file"),
    ],
)
def test_the_command_refuses_mistakes_before_it_trains(root, flags, message):
    flags = [flag.format(root) for flag in flags]
    result = run_script("train.py", voc(root), "-o", root / "m.onnx", *flags)
    assert result.returncode == 2
    assert message in result.stderr
    assert sorted(path.name for path in root.iterdir()) == ["Annotations", "JPEGImages"]


@pytest.mark.skipif(not (DATA / "raccoon").is_dir(), reason="the raccoon dataset is not here")
def test_the_raccoon_splits():
    folder = DATA / "raccoon"
    splits = [read(folder, folder / f"{name}_labels.csv") for name in ("train", "test")]
    counts = [(len(truths), sum(len(truth.xyxy) for truth in truths)) for _, truths in splits]
    assert counts == [(160, 173), (40, 44)]
    assert not {*splits[0][0].samples} & {*splits[1][0].samples}
