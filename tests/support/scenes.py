"""Small sets for the tasks beyond classifying: shapes on noise with their masks and boxes, and tones."""

import json
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

NAMES = ["red", "blue <b>"]
WIDTH, HEIGHT = 96, 64


def scene(number):
    """Return an image, its mask, and its boxes as (class, left, top, right, bottom). Every fifth is empty."""
    random = np.random.default_rng(number)
    image, mask, boxes = random.integers(90, 130, (HEIGHT, WIDTH, 3), np.uint8), np.zeros((HEIGHT, WIDTH), np.uint8), []
    for kind, half in enumerate(random.permutation(2) if number % 5 else ()):
        left, top, width, height = random.integers([2, 2, 16, 16], [18, 30, 30, 32]).tolist()
        left += int(half) * WIDTH // 2
        image[top : top + height, left : left + width] = [(230, 20, 20), (20, 20, 230)][kind]
        mask[top : top + height, left : left + width] = kind + 1
        boxes.append((kind, left, top, left + width, top + height))
    return image, mask, boxes


def _place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_masks(folder, numbers, save=lambda mask, path: Image.fromarray(mask).save(path)):
    for number in numbers:
        image, mask, _ = scene(number)
        Image.fromarray(image).save(_place(Path(folder, "images", f"{number:03}.png")))
        save(mask, _place(Path(folder, "masks", f"{number:03}.png")))


def write_boxes(folder, numbers, form):
    folder = Path(folder)
    coco = {"images": [], "annotations": [], "categories": [{"id": 7 + at, "name": n} for at, n in enumerate(NAMES)]}
    for number in numbers:
        (image, _, boxes), name = scene(number), f"{number:03}"
        Image.fromarray(image).save(_place(folder / "images" / f"{name}.png"))
        coco["images"].append({"id": number, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT})
        lines, objects = "", ""
        for kind, left, top, right, bottom in boxes:
            box = [left, top, right - left, bottom - top]
            coco["annotations"].append({"image_id": number, "category_id": 7 + kind, "bbox": box})
            shares = np.divide([(left + right) / 2, (top + bottom) / 2, *box[2:]], [WIDTH, HEIGHT] * 2)
            lines += f"{kind} {' '.join(map(str, shares))}\n"
            corners = f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
            objects += f"<object><name>{NAMES[kind].replace('<', '&lt;')}</name><bndbox>{corners}</bndbox></object>"
        if form == "yolo" and (boxes or number % 2):
            _place(folder / "labels" / f"{name}.txt").write_text(lines)
        if form == "voc" and (boxes or number % 2):
            size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
            _place(folder / "Annotations" / f"{name}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
    if form == "yolo":
        (folder / "classes.txt").write_text("\n".join(NAMES))
    if form == "coco":
        (folder / "boxes.json").write_text(json.dumps(coco))


def tone(hertz, rate, seconds):
    times = np.arange(round(rate * seconds)) / rate
    return 0.5 * np.sin(2 * np.pi * hertz * times) * np.hanning(len(times))


def write_sounds(folder, count):
    """Write low and high tones, of several rates, lengths and counts of channels."""
    random = np.random.default_rng(0)
    for name, hertz in ("low", 400), ("high", 1800):
        for number in range(count):
            rate = [8000, 16_000, 44_100][number % 3]
            x = tone(hertz * random.uniform(0.9, 1.1), rate, random.uniform(0.15, 0.3))
            soundfile.write(_place(Path(folder, name, f"{number}.wav")), np.tile(x[:, None], 1 + number % 2), rate)
