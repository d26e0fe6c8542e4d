"""Small stand-ins for the files that the manual's examples name."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from PIL import Image

import tritlab
from support import scenes
from tritlab.bags.example import synthetic_films
from tritlab.laps.example import synthetic_laps

RELEASED = Path(__file__).parents[1] / "compatibility" / "release-1"
CODE = """
import torch

def f(x): return x.sum(1) / 2

def net(): return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))

def candidates():
    from sklearn.datasets import load_digits
    from sklearn.tree import DecisionTreeClassifier
    return {"tree": DecisionTreeClassifier(max_depth=3).fit(*load_digits(return_X_y=True))}
"""


def write_all(folder):
    random = np.random.default_rng(0)
    for name in ["new.jpg", "shirt.png", *(f"photos/{kind}/{at}.png" for kind in "ab" for at in range(12))]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(20, 20, 3), dtype=np.uint8)).save(folder / name)
    for name, shape in ("grey", (1, 28, 28)), ("colour", (3, 32, 32)):
        np.savez(
            folder / f"{name}.npz", x=random.integers(256, size=(300, *shape), dtype=np.uint8), y=np.arange(300) % 10
        )
    np.save(folder / "batch.npy", random.random((3, 1, 8, 8)))
    np.save(folder / "grid.npy", np.exp(-np.add.outer(*[np.linspace(-3, 3, 16) ** 2] * 2)))
    (folder / "runs" / "digits").mkdir(parents=True)
    for name in "model.trit", "runs/digits/model.trit":
        shutil.copy(RELEASED / "digits.trit", folder / name)
    shutil.copy(RELEASED / "run" / "recipe.toml", folder / "my-recipe.toml")
    for name in "mine.py", "models.py":
        (folder / name).write_text(CODE)
    dense = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))
    for name, network in ("net", dense), ("resnet18", tritlab.nets.resnet18(4)):
        safetensors.torch.save_file(network.state_dict(), folder / f"{name}.safetensors")
    _write_tasks(folder)
    _write_bags(folder)
    _write_laps(folder)
    _write_language_model(folder)


def _write_language_model(folder):
    from support import language

    tokenizer = language.tokenizer()
    tokenizer.save_pretrained(folder / "my-tokenizer")
    model = language.unpacked(**language.IN_BLOCKS)
    language.save_gguf(folder / "bitnet.gguf", model, keys=language.tokenizer_keys(tokenizer))


def _write_tasks(folder):
    pd.DataFrame({"size": range(40), "price": np.arange(40) ** 2}).to_csv(folder / "prices.csv", index=False)
    scenes.write_masks(folder / "streets", range(10))
    scenes.write_boxes(folder / "cells", range(10), "voc")
    scenes.write_sounds(folder / "words", 6)
    shutil.copy(folder / "words" / "low" / "0.wav", folder / "word.wav")


def _write_bags(folder):
    films = synthetic_films(8)
    parts = zip(films.names, films.labels, films.bags, strict=True)
    rows = pd.concat(bag.assign(batch=name, resin=label) for name, label, bag in parts)
    rows.to_excel(folder / "known.xlsx", index=False)
    rows[:40].to_csv(folder / "new.csv", index=False)
    rows.drop(columns="batch").to_csv(folder / "measurements.csv", index=False)
    points = rows[::10].rename(columns={"resin": "kind", "batch": "id"}).drop(columns="format")
    points.to_csv(folder / "points.csv", index=False)


def _write_laps(folder):
    laps, scores = synthetic_laps(12)
    parts = [lap.assign(lap=at, distance=3000 * lap.index, driver="A", note="dry") for at, lap in enumerate(laps)]
    (folder / "outings").mkdir()
    files = {"outings/all": parts, "monday": parts[:6], "tuesday": parts[6:], "today": parts[:1], "outing": parts[:1]}
    for name, some in files.items():
        pd.concat(some).to_csv(folder / f"{name}.csv", index=False)
    scores.assign(lap=range(12), driver=list("ABC") * 4).to_excel(folder / "scores.xlsx", index=False)


def names():
    """Return what the examples take for granted: a driver's scores."""
    return {"scores": synthetic_laps(12)[1][["balance"]]}
