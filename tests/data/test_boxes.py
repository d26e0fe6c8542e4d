import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tritlab
from support import scenes
from tritlab.data import boxes
from tritlab.data.sets import Reading

FORMS = "voc", "yolo", "coco"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source="set", part="train", **settings):
    return boxes.read_set(Path(source), Reading(longest_side=160, **settings))[part]()


def assert_holds(split, numbers):
    for rows, number in zip(split.y, numbers, strict=True):
        found = [(split.classes[int(row[0])], *(row[1:5] * [96, 64, 96, 64]).round(3)) for row in rows if row[0] >= 0]
        assert found == [(scenes.NAMES[kind], *corners) for kind, *corners in scenes.scene(number)[2]]


@pytest.mark.parametrize("form", FORMS)
def test_the_formats_give_the_same_boxes_and_keep_images_without_any(form):
    scenes.write_boxes("set", range(11), form)
    assert_holds(read(), range(11))
    assert_holds(read(classes=["other", *scenes.NAMES[::-1]]), range(11))


@pytest.mark.parametrize("form", FORMS)
def test_parts_come_from_folders(form):
    scenes.write_boxes("set/train", range(4), form)
    scenes.write_boxes("set/valid", [6, 7], form)
    assert_holds(read(), range(4))
    assert_holds(read(part="validation"), [6, 7])


def test_images_beside_a_lone_test_part_are_for_training():
    scenes.write_boxes("set", [1, 2], "yolo")
    scenes.write_boxes("set/test", [3], "yolo")
    assert_holds(read(), [1, 2])
    assert_holds(read(part="test"), [3])


def test_parts_come_from_the_lists_of_voc_and_the_names_of_coco_files():
    scenes.write_boxes("set", range(1, 5), "voc")
    Path("set/ImageSets/Main").mkdir(parents=True)
    for name, text in {"trainval": "001\r\n002\r\n003\r\n", "val": "003", "test": "004\n", "red_test": "1 1"}.items():
        Path(f"set/ImageSets/Main/{name}.txt").write_text(text)
    for part, numbers in ("train", [1, 2]), ("validation", [3]), ("test", [4]):
        assert_holds(read(part=part), numbers)

    Path("coco/annotations").mkdir(parents=True)
    for name, numbers in ("train2017", [1, 2]), ("val2017", [3]):
        scenes.write_boxes("new", numbers, "coco")
        shutil.move("new/images", f"coco/{name}")
        shutil.move("new/boxes.json", f"coco/annotations/instances_{name}.json")
    assert_holds(read("coco", "validation"), [3])
    assert_holds(read("coco/annotations/instances_val2017.json"), [3])


def test_yolo_as_people_save_it():
    scenes.write_boxes("set", [1], "yolo")
    Path("set/classes.txt").unlink()
    Path("set/data.yaml").write_text("nc: 2\nnames:\n  0: no\n  1: 007\n")
    Path("set/labels/001.txt").write_text("\ufeff1.0\t0,5 0,5 0,5 0,25\r\n\r\n0 0.1 0.2 0.4 0.2 0.3 1.01\r\n")
    split = read()
    assert split.classes == ("no", "007")
    np.testing.assert_allclose(split.y[0], [[1, 0.25, 0.375, 0.75, 0.625, 0], [0, 0.1, 0.2, 0.4, 1, 0]])


def test_boxes_are_those_of_the_upright_image():
    scenes.write_boxes("set", [1], "voc")
    (tags := Image.Exif())[274] = 6
    Image.open("set/images/001.png").rotate(90, expand=True).save("set/images/001.png", exif=tags)
    assert_holds(split := read(), [1])
    np.testing.assert_array_equal(next(split.read([np.arange(1)]))[0].transpose(1, 2, 0), scenes.scene(1)[0])


def edit(path, pattern, new):
    Path(path).write_text(re.sub(pattern, new, Path(path).read_text(), count=1))


FILES = {"voc": "set/Annotations/001.xml", "yolo": "set/labels/001.txt", "coco": "set/boxes.json"}


@pytest.mark.parametrize(
    ("form", "pattern", "new", "message"),
    [
        ("voc", "</annotation>", "", "001.xml is not XML"),
        ("voc", r"<xmin>\d+", "<xmin>wide", "001.xml, object 1: 'wide' is not a number"),
        ("voc", r"<xmax>\d+", "<xmax>0", "001.xml, object 1: the box has a negative width"),
        ("voc", r"<ymin>\d+</ymin>", "", "001.xml, object 1 lacks a side"),
        ("voc", "<name>red", "<name>", "001.xml, object 1 has no name"),
        ("voc", "<width>96", "<width>50", "001.xml is for an image of 50 × 64 pixels"),
        ("yolo", "^0 ", "2 ", "001.txt, line 1: the class 2 is not one of 0 to 1"),
        ("yolo", "^0 .*", "0 30 20 10 10", "001.txt, line 1: YOLO's places and sides are shares"),
        ("yolo", "^0 .*", "0 0.5 0.5 0.1", "001.txt, line 1 has 4 numbers"),
        ("yolo", "^0 .*", "0 0.5 nan 0.1 0.1", "001.txt, line 1: 'nan' is not a number"),
        ("yolo", "^0 .*", "0 1.5 0.5 0.1 0.1", "001.txt, line 1: the box lies outside 001.png"),
        ("coco", "}$", "", "boxes.json is not JSON"),
        ("coco", "001.png", "gone.png", "boxes.json names the image gone.png"),
        ("coco", '"category_id": 7', '"category_id": 3', "annotation 1: no category has the id 3"),
        ("coco", '"image_id": 1', '"image_id": 9', "annotation 1: no image has the id 9"),
        ("coco", '"red"', "null", "the category 7 has no name"),
        ("coco", '"bbox"', '"box"', "annotation 1 needs a bbox"),
        ("coco", '"file_name"', '"name"', "an entry lacks 'file_name'"),
    ],
)
def test_a_bad_box_is_named(form, pattern, new, message):
    scenes.write_boxes("set", [1, 2], form)
    edit(FILES[form], pattern, new)
    with pytest.raises(tritlab.Error, match=re.escape(message)):
        read()


def test_a_box_without_area_is_left_out_and_a_crowd_is_optional():
    scenes.write_boxes("set", [1], "coco")
    table = json.loads(Path(FILES["coco"]).read_text())
    table["annotations"][0]["bbox"][2], table["annotations"][1]["iscrowd"] = 0, 1
    Path(FILES["coco"]).write_text(json.dumps(table))
    with pytest.warns(UserWarning, match="annotation 1: the box has no area"):
        assert read().y[0, :, [0, 5]].tolist() == [[1], [1]]
