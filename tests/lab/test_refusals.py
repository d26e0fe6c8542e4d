"""What can be refused before training is."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support.runs import TINY, assert_refused, options
from tritlab.errors import InputError
from tritlab.ir import limits
from tritlab.lab import recipe
from tritlab.lab.compression_inputs import InputOptions, read_inputs
from tritlab.lab.problem import load_problem
from tritlab.lab.rehearsal import rehearse
from tritlab.lab.team import Team
from tritlab.lab.trainer import Trainer
from tritlab.pretrained import Pretrained
from tritlab.quant.methods import BY_NAME


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.delattr(Trainer, "train_epoch")
    yield
    assert not Path("runs").exists()


def photos(*parts):
    for part in parts:
        for number in range(8):
            (folder := Path("photos", part, "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), (255 * (number % 2),) * 3).save(folder / f"{number}.png")


def test_a_perceptron_on_large_images_is_trained_and_exact(train):
    photos("train", "test")
    result = train("images", "--data", "photos", "network.name=mlp", "data.size=224", *TINY, "pretrain=0.5")
    assert (result["exact"], result["mismatches"]) == (True, 0)


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize("settings", [[], ["pretrain=0.5"], ["quantize.method=float"], ["folds=2"]])
def test_a_network_past_a_programs_limits(cli, monkeypatch, settings):
    monkeypatch.setattr(limits, "_MAX_OPERATIONS", 100)
    assert_refused(cli("train", "digits", *options(*TINY, "network.name=mlp", *settings)), "past the limit")


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "network.name=mlp,alexnet"], "too small"),
        (["--vary", "data.path=set.npz,absent.npz"], "absent.npz does not exist"),
        (["--vary", "folds=2,5000"], "folds is 5000"),
        (["--no-test", "--set", "data.validation=0.0001"], "no input is held out"),
    ],
)
def test_a_mistake_in_any_run_of_a_comparison(cli, words, message):
    np.savez("set.npz", x=np.ones((20, 8, 8)), y=np.arange(20) % 2)
    assert_refused(cli("compare", "digits", *options(*TINY, "network.name=mlp"), *words), message)


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize("part", ["train", "val", "test"])
def test_a_damaged_image_in_any_part(cli, part):
    photos("train", "val", "test")
    Path("photos", part, "a", "2.png").write_text("damaged")
    assert_refused(cli("train", "images", "--data", "photos", *options(*TINY)), f"{part}/a/2.png")


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize(("name", "value"), [("nan_set", "np.nan"), ("huge_set", "1e300")])
def test_a_test_input_that_no_program_takes(cli, name, value):
    Path(f"{name}.py").write_text(
        "import numpy as np\n"
        "rows = [(np.full(2, float(row)), row % 2) for row in range(20)]\n"
        f"def load(): return rows, [*rows[:3], (np.full(2, {value}), 0)]\n"
    )
    assert_refused(cli("train", "table", *options(f"data.name={name}.py:load")), "test input 3 holds NaN, infinity")


@pytest.mark.parametrize("method", BY_NAME)
@pytest.mark.sampled
def test_the_rehearsal_refuses_no_method_and_changes_no_weight(method):
    settings = recipe.load("digits", [*TINY, "network.name=mlp", f"quantize.method={method}"])
    problem = load_problem(settings)
    rehearsed, plain = (Trainer(settings, problem, Team(torch.device("cpu"))) for _ in range(2))
    rehearse(rehearsed, problem)
    plain.quantise()
    torch.testing.assert_close(rehearsed.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    assert rehearsed.model.training


def test_a_crop_of_zero_is_refused_and_not_taken_for_the_default():
    photos("train")
    found = Pretrained(torch.nn.Conv2d(3, 2, 1))
    with pytest.raises(InputError, match="its crop is not a share"):
        read_inputs(found, "model", Path("photos"), InputOptions(crop=0.0))
