"""The tasks' metrics, against scikit-learn's and COCO's own."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import jaccard_score, r2_score

from tritlab.lab.tasks import BY_NAME
from tritlab.lab.tasks.detect import found_in


@pytest.mark.parametrize("truth", [np.linspace(1e4, 1e4 + 5, 50), np.full(50, 3.0)], ids=["varied", "constant"])
@pytest.mark.parametrize("error", [0, 2])
def test_r2_is_scikit_learns(truth, error):
    truth, task = truth.astype(np.float32), BY_NAME["regress"]()
    predicted = truth + np.random.default_rng(0).normal(0, error, 50).astype(np.float32)
    wanted = r2_score(truth.astype(float), predicted.astype(float))
    assert task.score(task.marks(predicted[:, None], truth)) == pytest.approx(wanted)


def test_mean_iou_is_scikit_learns_on_the_pixels_that_count():
    random, task = np.random.default_rng(0), BY_NAME["segment"](list("abcde"))
    truth = random.choice(np.uint8([0, 1, 2, 255]), (6, 9, 7))
    scores = random.normal(size=(6, 5, 9, 7)) + (truth[:, None] == np.arange(5)[:, None, None])
    scores[:, 4] = -9  # never predicted and never true, while "d" is only predicted
    counted = truth != 255
    wanted = jaccard_score(truth[counted], scores.argmax(1)[counted], average="macro")
    assert task.score(task.marks(scores, truth)) == pytest.approx(wanted)


def coco_of(rows):
    coco = COCO()
    coco.dataset = {"images": [{"id": at} for at in range(12)], "categories": [{"id": at} for at in range(4)]}
    coco.dataset["annotations"] = [
        {"id": at + 1, "image_id": image, "category_id": int(row[0]), "area": 100}
        | {"bbox": [*(row[1:3] * 100), *((row[3:5] - row[1:3]) * 100)], "iscrowd": int(row[5]), "score": row[5]}
        for at, (image, row) in enumerate(rows)
    ]
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(3))
def test_map_is_cocos(seed):
    random, task = np.random.default_rng(seed), BY_NAME["detect"](list("abcd"))
    corners = random.uniform(0, 0.6, (12, 6, 2))
    corners = np.concatenate([corners, corners + random.uniform(0.1, 0.4, corners.shape)], axis=2)
    truth = np.dstack([random.integers(-1, 3, (12, 6)), corners, random.random((12, 6)) < 0.15])
    truth[0, :, 0] = -1
    near = corners[:, :, None] + random.normal(0, 0.04, (12, 6, 4, 4))  # four guesses at each box
    logits = random.normal(-4, 2, (12, 4, 6, 4)) + 4 * (truth[:, None, :, :1] == np.arange(4)[:, None, None])
    outputs = np.concatenate([logits, near.transpose(0, 3, 1, 2)], axis=1).astype(np.float32)

    found = coco_of((image, row) for image, own in enumerate(outputs) for row in found_in(own, 0.02))
    true = coco_of((image, row) for image, own in enumerate(truth) for row in own if row[0] >= 0)
    theirs = COCOeval(true, found, "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert 0.2 < theirs.stats[1] < 0.9
    assert task.score(task.marks(outputs, truth)) == pytest.approx(theirs.stats[1], abs=1e-6)


def test_a_box_yields_only_to_a_better_one_of_its_class_on_the_same_object():
    logits = [[3, 2, 1, -9], [-9, -9, -9, 0]]
    corners = [[0, 0, 0.4, 0.4], [0, 0.05, 0.4, 0.45], [0.3, 0.3, 0.7, 0.7], [0, 0, 0.4, 0.4]]
    outputs = np.vstack([logits, np.transpose(corners)])[:, None]
    np.testing.assert_allclose(found_in(outputs, 0.3)[:, :5], [[0, *corners[0]], [0, *corners[2]], [1, *corners[3]]])
