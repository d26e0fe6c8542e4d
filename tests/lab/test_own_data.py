"""A user's own images, tables, networks and functions, from `tritlab train` to `tritlab run`."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.datasets import load_wine

import tritlab
from support.runs import TINY, assert_refused, options
from tritlab.lab import models, recipe
from tritlab.lab.problem import load_problem

COLOURS = {"grün": (40, 200, 40), "red <b>": (200, 40, 40)}


def photo(path, colour, seed):
    random = np.random.default_rng(seed)
    pixels = random.normal(colour, 20, (*random.integers(20, 60, size=2), 3)).clip(0, 255).astype(np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.fixture
def photos():
    for name, colour in COLOURS.items():
        for number in range(25):
            photo(f"photos/{name}/{number}.{'JPG' if number % 2 else 'png'}", colour, number)
    return "photos"


@pytest.mark.slow
def test_a_folder_of_images_gives_a_program_that_names_a_photo(cli, train, photos):
    result = train("images", "--data", photos, "--out", "run", "data.size=16", "epochs=12")
    assert (result["test_inputs"], result["test_accuracy"], result["mismatches"]) == (10, 1, 0)
    photo("new.jpg", COLOURS["red <b>"], 99)
    assert cli("run", "run/model.trit", "new.jpg").out.split("\t")[:2] == ["new.jpg", "red <b>"]
    photo("reds/red <b>/a.jpg", COLOURS["red <b>"], 98)  # the first class of this folder, and the program's second
    assert json.loads(cli("eval", "run/model.trit", "--data", "reds", "--json").out)["right"] == 1
    photo("reds/blue/a.jpg", (0, 0, 255), 97)
    assert_refused(cli("eval", "run/model.trit", "--data", "reds"), "the class 'blue', which the program lacks")


@pytest.mark.parametrize("part", ["train", "test"])
def test_a_damaged_image_is_named(cli, part):
    for name, colour in COLOURS.items():
        for path in f"set/train/{name}/0.jpg", f"set/train/{name}/1.jpg", f"set/test/{name}/0.jpg":
            photo(path, colour, 0)
    damaged = Path(f"set/{part}/grün/0.jpg")
    damaged.write_bytes(damaged.read_bytes()[:-200])
    assert_refused(cli("train", "images", "--data", "set", "--out", "run"), str(damaged))
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_table_of_unlike_columns_trains_with_no_settings(cli, train):
    frame = load_wine(as_frame=True).frame  # its columns run from 0.1 to 1,680
    frame["target"] = frame["target"].map({0: "Barolo", 1: "Grignolino", 2: "Barbera"})
    frame.insert(0, "cellar", ["north", "south"] * 89)
    frame.to_csv("wine.csv", index=False)
    result = train("table", "--data", "wine.csv", "--out", "run")
    assert (result["test_inputs"], result["mismatches"]) == (35, 0)
    assert result["test_accuracy"] > 0.9
    frame.iloc[[0, -1], -2::-1].to_csv("new.csv", index=False, sep=";", decimal=",")
    lines = cli("run", "run/model.trit", "new.csv").out.splitlines()
    assert [line.split("\t")[1] for line in lines] == ["Barolo", "Barbera"]
    assert json.loads(cli("eval", "run/model.trit", "--data", "wine.csv", "--json").out)["inputs"] == 178
    frame.drop(columns="ash").to_csv("less.csv", index=False)
    assert_refused(cli("run", "run/model.trit", "less.csv"), "less.csv: unknown column 'ash'")


OWN = """
import torch, tritlab
from torch import nn

class Net(nn.Module):
    def __init__(self, classes, channels):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(2, channels, 3), nn.BatchNorm1d(channels)
        self.head = nn.Linear(channels, classes)

    def forward(self, x):
        return {"logits": self.head(self.norm(self.conv(x)).relu().mean(-1))}

def network(classes, channels=4):
    return Net(classes, channels)

def data():
    y = torch.arange(120) % 2
    x = torch.randn(120, 2, 9, generator=torch.Generator().manual_seed(0)) + 2 * y.view(-1, 1, 1)
    parts = torch.utils.data.TensorDataset(x[:90], y[:90]), torch.utils.data.TensorDataset(x[90:], y[90:])
    return {"train": parts[0], "test": parts[1], "classes": ["low", "high"]}

class Plain(tritlab.methods.Method):
    def quantizer(self, levels, role):
        return tritlab.methods.Quantizer(levels)
"""


def test_a_recipe_names_the_users_own_network_data_and_method(train):
    Path("project").mkdir()
    Path("project/my_signals.py").write_text(OWN)
    Path("project/r.toml").write_text(
        'batch_size = 16\ndata.name = "my_signals:data"\n'
        'quantize = { method = "my_signals:Plain", overrides = { head = { weights = "int4" } } }\n'
        'network = { name = "my_signals.py:network", options = { channels = 8 } }\n'
    )
    result = train("project/r.toml", "--out", "run")
    assert (result["test_accuracy"] > 0.9, result["mismatches"]) == (True, 0)
    assert tritlab.load("run/model.trit").classes == ["low", "high"]
    assert "<td>network.head</td><td>int4</td>" in Path("run/report.html").read_text()
    assert recipe.load("run/recipe.toml") == recipe.load("project/r.toml")


def test_a_network_that_cannot_compile_is_refused_before_it_trains(cli):
    Path("my_batchwise.py").write_text(
        "from torch import nn\nnorm = nn.BatchNorm1d(10, track_running_stats=False)\n"
        "def net(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 10), norm)"
    )
    Path("r.toml").write_text('data.name = "digits"\nnetwork.name = "my_batchwise:net"')
    outcome = cli("train", "r.toml", "--out", "run")
    assert (outcome.status, "cannot compile network.2" in outcome.err, Path("run").exists()) == (2, True, False)


def test_a_float_twins_weights_start_another_run_even_with_other_classes(cli, train):
    twin = train("digits", *TINY, "quantize.method=float", "--out", "twin")
    assert (twin["exact"], twin["history"][-1]["zeros"]) == (False, {})
    saved = safetensors.torch.load_file("twin/weights.safetensors")
    for count in 10, 12:
        names = f"data.classes={json.dumps(list('abcdefghijkl'[:count]))}"
        settings = recipe.load("digits", [*TINY, "network.weights=twin/weights.safetensors", names])
        state = models.float_model(settings, load_problem(settings)).state_dict()
        assert torch.equal(state["features.0.weight"], saved["features.0.weight"])
        assert torch.equal(state["head.4.weight"], saved["head.4.weight"]) == (count == 10)
    assert_refused(cli("train", "digits", *options("network.weights=twin/weights.safetensors")), "does not fit")


@pytest.mark.parametrize(("brightest", "white"), [(0.9, 1), (16, 16), (200, 255), (4095, 4095)])
def test_white_follows_the_data(brightest, white):
    np.savez("set.npz", x=np.full((20, 2, 2), brightest), y=np.arange(20) % 2)
    assert load_problem(recipe.load("digits", data=Path("set.npz"))).preprocessing.white == white


def test_standardised_arrays_are_not_clipped_as_if_they_were_pixels(cli):
    np.savez("set.npz", x=np.random.default_rng(0).normal(size=(20, 8, 8)), y=np.arange(20) % 2)
    assert_refused(cli("train", "images", "--data", "set.npz"), "holds negative values")
