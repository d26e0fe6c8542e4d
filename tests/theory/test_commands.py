import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def theory(cli, tmp_path, monkeypatch):
    """Run a command in a scratch folder, and return its result."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        outcome = cli("theory", *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return run


@pytest.fixture
def mine(theory):
    """A user's model, functions, set and table."""
    Path("my_theory.py").write_text(
        "import torch\n"
        "def net():\n"
        "    torch.manual_seed(0)\n"
        "    return torch.nn.Linear(4, 2)\n"
        "def wave(x):\n"
        "    return torch.sin(2 * torch.pi * x[:, 0])\n"
    )
    x = np.random.default_rng(0).normal(size=(40, 4))
    np.savez("set.npz", x_train=x, y_train=x[:, 0] > 0, x_test=x, y_test=x[:, 0] > 0)
    np.save("wave.npy", np.sin(np.arange(16) * np.pi / 8))
    ring = [
        f"{r * math.cos(a):.4f};{r * math.sin(a):.4f};{kind}" for a in range(8) for r, kind in [(1, "in"), (2, "out")]
    ]
    Path("ring.csv").write_text("\n".join(["x;y;Label", *ring]).replace(".", ","))
    yield
    sys.modules.pop("my_theory", None)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["box", "[0,1)"], "> 0"),
        (["approximate", "--dim", 2], "bound +43,350"),
        (["stairs", "--std", 0.2], "logistic"),
        (["cover", 4, 2, "--bias", "--trials", 2], r"14 of 2\^4"),
        (["xor"], r"0\.1353"),
        (["learners", "ring.csv"], "ADALINE"),
        (["curvature", "my_theory:net", "--data", "set.npz"], "rank +10 of 10"),
        (["prune", "my_theory:net", "--data", "set.npz", "--sparsity", 0.5], r"50\.0% +4 "),
    ],
)
@pytest.mark.sampled
def test_each_command_prints_and_draws(cli, mine, arguments, text):
    outcome = cli("theory", *arguments, "--plot", "figure.png")
    assert re.search(text, outcome.out), outcome.err
    with Image.open("figure.png") as image:
        assert np.asarray(image).std() > 10


def test_a_users_function_is_approximated(theory, mine):
    result = theory("approximate", "my_theory.py:wave", "--lipschitz", 6.3, "--dim", 1)
    assert 0.09 < result["largest_error"] <= result["error_bound"] < 0.1


def test_trained_networks_stay_under_barrons_bound(cli, mine):
    text = cli("theory", "barron", "wave.npy", "--side", 1, "--plot", "figure.svg").out
    assert re.search(r"C_f +6\.283", text)
    _, bounds, errors = np.loadtxt(text.splitlines()[6:12]).T
    assert (errors < bounds).all()
    assert errors[-1] < errors[0] / 100
    assert "<svg" in Path("figure.svg").read_text()


def test_xor_has_the_worked_values(theory):
    result = theory("xor")
    exponents = -np.log([row["features"] for row in result["points"]])
    np.testing.assert_allclose(exponents, [[0, 2], [1, 1], [2, 0], [1, 1]], atol=1e-12)
    assert result["features_separable"] > result["inputs_separable"]["linear"]


def test_the_simulation_follows_covers_curve(theory):
    for row in theory("cover", 4, 2, "--trials", 20)["curve"]:
        assert abs(row["simulated"] - row["formula"]) <= 3 * math.sqrt(row["formula"] * (1 - row["formula"]) / 20)


def test_a_ring_needs_a_sphere(theory, mine):
    assert [test["separable"] for test in theory("separable", "ring.csv")["tests"]] == [False, True, True]


def test_a_pruned_model_is_written_and_read_again(theory, mine):
    first = theory("prune", "--data", "set.npz", "--out", "pruned.safetensors")["runs"][0]
    assert sum(layer["kept"] for layer in first["layers"].values()) == round(0.2 * (4 * 32 + 32 * 2))
    again = theory("prune", "--data", "set.npz", "--weights", "pruned.safetensors", "--method", "magnitude")
    assert again["dense_accuracy"] == first["accuracy"]["layerwise"]
    assert again["runs"][0]["layers"] == first["layers"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["box", "0..1"], "not a bounded interval"),
        (["approximate", "--dim", 9], "neurons"),
        (["approximate", "my_theory:wave"], "--lipschitz"),
        (["xor", "--plot", "figure.txt"], ".png"),
        (["xor", "--plot", "nowhere/figure.png"], "no folder"),
        (["separable", "ring.csv", "--label", "kind"], "--label"),
        (["separable", "holes.csv"], "row 3, column 'x' is empty"),
        (["curvature", "my_theory:wave"], "no arguments"),
        (["curvature", "my_theory:net"], "does not run"),
        (["prune", "my_theory:net", "--weights", "ring.csv"], "safetensors"),
        (["prune", "--data", "set.npz", "--out", "set.npz"], "overwritten"),
    ],
)
def test_mistakes_are_one_message(cli, mine, arguments, cause):
    Path("holes.csv").write_text("x,label\n1,a\n,b\n2,b\n")
    outcome = cli("theory", *arguments)
    assert outcome.status == 2
    assert cause in outcome.err


@pytest.mark.slow
def test_counting_bounds_and_learners_need_no_torch():
    code = (
        "import sys; from tritlab.theory import cover_count, barron_constant, Perceptron; exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_manuals_figures_have_commands():
    text = (DOCS / "thesis" / "theory.md").read_text()
    shown = set(re.findall(r"\(\.\./images/(.*?)\)", text))
    assert shown == set(re.findall(r"--plot (theory-\S+)", text)) == {p.name for p in DOCS.glob("images/theory-*")}
