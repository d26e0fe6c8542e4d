"""The thesis' experiments on the real data, narrow and short."""

from pathlib import Path

import numpy as np
import pytest

import tritlab
from support.runs import options
from tritlab.data import sets
from tritlab.ir.ops import Layer
from tritlab.lab import models, recipe
from tritlab.lab.problem import load_problem
from tritlab.lab.trainer import Trainer
from tritlab.runtime import graph_of


@pytest.mark.parametrize(("name", "layers", "first"), [("thesis-cifar10", 9, 0), ("thesis-alexnet", 8, 50)])
def test_each_layer_anneals_in_its_own_50_of_1000_epochs(name, layers, first):
    schedule = models.method_of(recipe.load(name, data=Path("anywhere"))).schedule
    for layer in range(layers):
        shares = [schedule._share((first + 50 * layer + epoch) / 1000, layer, layers) for epoch in (0, 25, 50)]
        assert shares == pytest.approx([1, 0.5, 0], abs=1e-9)


@pytest.mark.slow
def test_cifar_is_split_into_45000_and_5000_and_a_short_run_is_exact(train, public_data):
    problem = load_problem(recipe.load("thesis-cifar10", data=public_data / "cifar10"))
    assert [len(part) for part in (problem.train, problem.validation, problem.test)] == [45_000, 5_000, 10_000]
    assert problem.train.x[::9].mean((0, 2, 3)) / 255 == pytest.approx([0.4914, 0.4822, 0.4465], abs=0.005)
    np.savez("slice.npz", x=problem.validation.x[:800], y=problem.validation.y[:800])
    result = train("thesis-cifar10", "--data", "slice.npz", "epochs=2", "network.width=4")
    assert (result["mismatches"], result["exact"]) == (0, True)


@pytest.mark.slow
def test_the_mnist_perceptron_learns(train, public_data):
    test = sets.load(public_data / "mnist", "test")
    np.savez("slice.npz", x=test.x, y=test.y)
    result = train("thesis-mnist", "--data", "slice.npz", "epochs=5", "network.width=128")
    assert (result["test_accuracy"] > 0.7, result["mismatches"]) == (True, 0)


@pytest.mark.parametrize(("name", "size"), [("thesis-alexnet", 67), ("thesis-mobilenet", 32)])
@pytest.mark.slow
def test_the_imagenet_recipes_train_resume_compile_and_run(cli, train, public_data, monkeypatch, name, size):
    folder = public_data / "imagenet_sample"
    settings = "--data", folder, "--out", "run", "epochs=2", "network.width=4", f"data.size={size}"
    train_epoch = Trainer.train_epoch

    def first_only(self, on_step):
        if self.history:
            raise KeyboardInterrupt
        train_epoch(self, on_step)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_epoch", first_only)
        assert cli("train", name, *options(*settings)).status == 130
    result = train(name, *settings, "--resume")
    assert (result["test_inputs"], len(result["history"])) == (40, 2)
    assert result["exact"] == (result["mismatches"] == 0) == (name == "thesis-alexnet")
    program = tritlab.load("run/model.trit")
    assert program.classes[0] == "goldfish"
    cmyk = folder / "train/n01443537/n01443537_11099.JPEG"
    assert cli("run", "run/model.trit", cmyk).out.split("\t")[1] in program.classes
    for node in graph_of(program).nodes:
        if isinstance(node.op, Layer):
            assert bool(node.op.weights.levels) == (name == "thesis-alexnet" or ".residual." in node.name)
