import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tritlab
from support import scenes
from tritlab.data import masks
from tritlab.data.sets import Reading

PALETTE = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)
TRUTH = np.stack([scenes.scene(number)[1] for number in range(12)])


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(**settings):
    reading = Reading(longest_side=160, **settings)
    return {part: reader() for part, reader in masks.read_set(Path("set"), reading).items()}, reading


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


def squeezed(rgb):
    """As an optimizer of PNG files leaves it: a palette of only the colours in use, the brightest first."""
    colours, places = np.unique(rgb.reshape(-1, 3), axis=0, return_inverse=True)
    return with_palette(len(colours) - 1 - places.reshape(rgb.shape[:2]), colours[::-1])


FORMS = {
    "grey": (Image.fromarray, ["0", "1", "2"]),
    "16 bits": (lambda mask: Image.fromarray(mask.astype(np.uint16) * 300), ["0", "300", "600"]),
    "palette": (lambda mask: with_palette(mask, PALETTE), ["0", "1", "2"]),
    "black palette": (lambda mask: with_palette(mask, 0 * PALETTE), ["0", "1", "2"]),
    "grey as RGBA": (lambda mask: Image.fromarray(mask).convert("RGBA"), ["0", "1", "2"]),
    "squeezed grey": (lambda mask: squeezed(np.stack([mask] * 3, 2)), ["0", "1", "2"]),
    "colours": (lambda mask: Image.fromarray(PALETTE[[0, 2, 1]][mask]), ["#000000", "#008000", "#800000"]),
    "squeezed colours": (lambda mask: squeezed(PALETTE[[0, 2, 1]][mask]), ["#000000", "#008000", "#800000"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_masks_give_the_same_classes_however_they_are_saved_and_are_written_back_so(form):
    as_image, values = FORMS[form]
    scenes.write_masks("set", range(12), lambda mask, path: as_image(mask).save(path))
    parts, reading = read()
    np.testing.assert_array_equal(parts["train"].y, TRUTH)
    assert (list(reading.mask_values), reading.image_shape) == (values, (3, 64, 96))
    written = np.asarray(Image.open(io.BytesIO(masks.as_png(TRUTH[1], values, PALETTE))))
    wanted = PALETTE[[0, 2, 1]] if values[0].startswith("#") else np.array(values, int)
    np.testing.assert_array_equal(written, wanted[TRUTH[1]])


@pytest.mark.parametrize(
    ("values", "ignore", "classes"),
    [([0, 255, 255], [], [0, 1, 1]), ([0, 255, 7], [], [0, 255, 1]), ([0, 1, 2], ["0"], [255, 0, 1])],
)
def test_255_is_ignored_unless_it_is_the_foreground(values, ignore, classes):
    scenes.write_masks("set", range(12), lambda mask, path: Image.fromarray(np.uint8(values)[mask]).save(path))
    np.testing.assert_array_equal(read(ignore=ignore)[0]["train"].y, np.uint8(classes)[TRUTH])


@pytest.mark.parametrize("layout", ["{part}/{kind}", "{kind}/{part}"])
def test_parts_keep_their_own_masks_though_the_names_repeat(layout):
    for part, number in ("train", 1), ("val", 2), ("test", 3):
        scenes.write_masks("new", [number])
        for kind, name in ("images", "a.png"), ("masks", "a_mask.png"):
            (folder := Path("set", layout.format(part=part, kind=kind))).mkdir(parents=True)
            shutil.move(f"new/{kind}/00{number}.png", folder / name)
    Path("set/classes.txt").write_text("sky\nred\nblue\nunseen\n")
    parts, _ = read()
    np.testing.assert_array_equal([parts[part].y[0] for part in ("train", "validation", "test")], TRUTH[1:4])
    assert parts["train"].classes == ("sky", "red", "blue", "unseen")


NOISE = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
FAULTS = {
    "has no mask": lambda path: path.unlink(),
    "is not an image": lambda path: path.write_text("none"),
    "has 9 × 8 pixels": lambda path: Image.new("L", (9, 8)).save(path),
    "is a JPEG": lambda path: Image.new("L", (96, 64)).save(path, "JPEG"),
    "different values": lambda path: Image.fromarray(NOISE).save(path),
    "is in colours": lambda path: Image.new("RGB", (96, 64), "red").save(path),
    "holds the value 9": lambda path: Image.new("L", (96, 64), 9).save(path),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_mask_is_named(message):
    scenes.write_masks("set", range(12))
    FAULTS[message](Path("set/masks/007.png"))
    with pytest.raises(tritlab.Error, match=f"007.png .*{message}|007.png {message}"):
        read(classes=["a", "b", "c"])
