import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import tritlab
from support import scenes
from support.runs import assert_refused, interrupting, options
from tritlab.analysis.budgets import Budgets
from tritlab.lab import models, recipe
from tritlab.lab.problem import load_problem
from tritlab.lab.search.choices import Choices, ExpectedCost
from tritlab.lab.search.prices import Prices
from tritlab.lab.search.space import Space
from tritlab.lab.search.supernet import SearchTrainer, supernet

ON_M4 = "--target", "cortex-m4"


def space_of(name, *settings, data=None):
    loaded = recipe.load(name, settings, data)
    return Space(loaded, load_problem(loaded))


def write_table():
    x = np.random.default_rng(0).normal(size=(600, 4))
    np.savez("t.npz", x=x, y=(x[:, 0] * x[:, 1] > 0).astype(int))


def search(cli, *words):
    return cli("search", *options(*words), *ON_M4, "--json")


@pytest.mark.slow
def test_a_search_keeps_its_budgets_and_leaves_an_ordinary_recipe_and_run(cli, train):
    outcome = search(cli, "digits", "epochs=10", "--max-flash", "18KB", "--max-ram", "7KB", "--out", "run")
    assert outcome.status == 0, outcome.err
    result = json.loads(outcome.out)
    assert (result["test_accuracy"] > 0.93, result["mismatches"]) == (True, 0)
    program = tritlab.load("run/model.trit")
    assert not Budgets.parse("18KB", "7KB").check(program, "cortex-m4")
    assert Budgets.parse("15KB").check(program, "cortex-m4")  # it uses the room that it has
    train("run/recipe.toml", "--out", "again")
    assert Path("again/model.trit").read_bytes() == Path("run/model.trit").read_bytes()


@pytest.mark.slow
def test_an_impossible_budget_is_refused_with_the_least_that_does(cli):
    write_table()
    words = "table", "--data", "t.npz", "epochs=1", "--out", "run", "--max-flash"
    assert_refused(outcome := search(cli, *words, "1KB"), "The least that would do is")
    assert not Path("run/search").exists()
    least = int(re.search(r"([\d,]+) bytes of flash", outcome.err)[1].replace(",", ""))
    assert_refused(search(cli, *words, least - 1), f"{least:,} bytes")
    assert search(cli, *words, least).status == 0


@pytest.mark.slow
def test_a_broken_search_resumes_to_the_same_program(cli):
    write_table()
    words = "table", "--data", "t.npz", "epochs=4", "network.width=16", "--max-latency"
    assert search(cli, *words, "0.4ms", "--out", "whole").status == 0
    with interrupting(SearchTrainer, after=2):
        assert "--resume" in search(cli, *words, "0.4ms", "--out", "run").err
    assert_refused(search(cli, *words, "0.4ms", "--out", "run"), "holds an unfinished search")
    assert_refused(search(cli, *words, "1ms", "--out", "run", "--resume"), "the latency budget was 0.0004")
    for _ in range(2):
        assert search(cli, *words, "0.4ms", "--out", "run", "--resume").status == 0
    for name in "model.trit", "search/search.json":
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "a search needs a budget"),
        (["quantize.method=float", "--max-ram", "1MB"], "chooses every layer's precision"),
        (["quantize.bits=2", "pretrain=0.5", "--max-ram", "1MB"], "trains from scratch"),
    ],
)
def test_what_cannot_be_searched_is_refused(cli, words, message):
    assert_refused(search(cli, "digits", *words), message)


@pytest.mark.slow
def test_a_network_without_widths_has_only_its_precisions_searched(cli):
    Path("mine.py").write_text(
        "from torch import nn\ndef net(): return nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 2))"
    )
    write_table()
    outcome = search(cli, "table", "--data", "t.npz", "epochs=2", "network={name='mine.py:net'}", "--max-flash", "1MB")
    assert (outcome.status, "only precisions are searched" in outcome.err) == (0, True)
    assert [layer["name"] for layer in json.loads(outcome.out)["search"]["layers"]] == ["network.0", "network.2"]


@pytest.fixture(params=["digits", "segment", "keywords"])
def choices(request):
    scenes.write_masks("segment", range(6))
    scenes.write_sounds("keywords", 4)
    data = None if request.param == "digits" else Path(request.param)
    space = space_of(request.param, "network.width=4", "data.size=32", data=data)
    return Choices(space, [[4, 8]] * len(space.usual))


@pytest.mark.slow
def test_the_expected_cost_of_certain_beliefs_is_their_designs(choices):
    prices = Prices(choices.space, Budgets.parse("1MB", "1MB", "1s"), "cortex-m4", "float32", 1e9)
    expected, random = ExpectedCost(choices, prices, torch.device("cpu")), np.random.default_rng(0)
    assert choices.space.blocks
    for _ in range(5):
        taken = random.integers(choices.sizes)
        shares = choices.named([torch.eye(size)[at] for size, at in zip(choices.sizes, taken, strict=True)])
        np.testing.assert_allclose(
            expected(shares).numpy() * prices.limits, prices.of_design(choices.design(taken)), rtol=1e-5
        )


def test_the_supernet_uses_only_the_weights_that_the_drawn_design_has(choices):
    space = choices.space
    x = models.as_tensor(space.problem.sample()[:4])
    widest = models.float_model(space.recipe_of(space.uniform([8] * len(space.usual))), space.problem)
    model = supernet(widest, choices, x, gain=1)
    taken = np.random.default_rng(1).integers(choices.sizes).tolist()
    taken[-len(space.sites) :] = [2] * len(space.sites)  # on few levels, a channel may round to nothing
    with torch.no_grad():
        model.beliefs.values.copy_(
            torch.cat([50 * torch.eye(n)[at] for n, at in zip(choices.sizes, taken, strict=True)])
        )
    (model(x) * torch.randn_like(model(x))).sum().backward()
    design = choices.design(taken)
    real = models.float_model(space.recipe_of(design), space.problem)
    for at, site in enumerate(space.sites):
        gradient = widest.get_submodule(site.name).parametrizations.weight.original.grad
        if at in space.present(design):
            used = [int(gradient.movedim(axis, 0).flatten(1).any(1).sum()) for axis in (0, 1)]
            assert used == list(real.get_submodule(site.name).weight.shape[:2]), site.name
        else:
            assert gradient is None or not gradient.any()
