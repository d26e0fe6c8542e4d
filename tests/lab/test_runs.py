"""What a run does with its settings, and how it survives being stopped and being shared."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tritlab
from support.runs import TINY, options
from tritlab import store
from tritlab.data import sets
from tritlab.lab import models, objective, recipe, tasks
from tritlab.lab.feed import TrainingFeed
from tritlab.lab.problem import load_problem
from tritlab.lab.settings import Recipe
from tritlab.lab.team import Team
from tritlab.lab.trainer import Trainer

EVERYTHING = (
    *("epochs=4", "network.width=4", "network.dropout=0.1", "data.validation=0.1", "keep=best", "folds=2"),
    *("pretrain=0.5", "distill=0.5", "averaging=0.4", "parameter_noise=0.05", "weight_decay=0.01", "batch_size=256"),
)


def same_files(first, second):
    return all(
        Path(first, n).read_bytes() == Path(second, n).read_bytes() for n in ("model.trit", "checkpoint.safetensors")
    )


def trained(*settings):
    settings = recipe.load("digits", [*TINY, *settings])
    trainer = Trainer(settings, load_problem(settings), Team(torch.device("cpu")))
    for _ in range(settings.epochs):
        trainer.train_epoch(lambda _: None)
    return trainer


@pytest.mark.slow
def test_a_run_stopped_in_every_epoch_of_every_fold_ends_with_the_same_bits(cli, train, monkeypatch):
    whole = train("digits", *EVERYTHING, "--out", "whole")
    train_epoch, budget = Trainer.train_epoch, []

    def one_epoch_only(self, on_step):
        if not budget:
            raise KeyboardInterrupt
        budget.pop()
        train_epoch(self, on_step)

    monkeypatch.setattr(Trainer, "train_epoch", one_epoch_only)
    statuses = []
    for _ in range(12):
        budget.append(1)
        statuses.append(cli("train", "digits", *options(*EVERYTHING), "--out", "broken", "--resume").status)
    assert statuses == [130] * 11 + [0]
    assert same_files("whole", "broken")
    assert len(whole["cross_validation"]["folds"]) == 2
    logged = EventAccumulator("broken/tensorboard").Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([epoch["loss"] for epoch in whole["history"]])


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(train):
    settings = "epochs=12", "network.width=4"
    command = [sys.executable, "-m", "tritlab", "train", "digits", *options(*settings), "--out", "killed"]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    path = Path("killed/checkpoint.safetensors")
    with subprocess.Popen(command, env=os.environ | threads) as process:
        while process.poll() is None and not (path.exists() and store.load(path, "checkpoint", 1).body["history"]):
            time.sleep(0.01)
        process.kill()
    assert (process.returncode, Path("killed/result.json").exists()) == (-signal.SIGKILL, False)
    train("digits", *settings, "--out", "killed", "--resume")
    train("digits", *settings, "--out", "whole")
    assert same_files("whole", "killed")


RANK = """
import hashlib, os, sys, pathlib
from tritlab.cli import main
from tritlab.lab.trainer import Trainer
rank, train_epoch = os.environ["RANK"], Trainer.train_epoch
def noted(self, on_step):
    train_epoch(self, on_step)
    state = b"".join(tensor.numpy().tobytes() for tensor in self.model.state_dict().values())
    pathlib.Path(f"../state-{rank}").write_text(hashlib.sha256(state).hexdigest())
Trainer.train_epoch = noted
os.mkdir(f"machine-{rank}")
os.chdir(f"machine-{rank}")
main()
"""


@pytest.mark.slow
def test_two_processes_agree_and_only_one_writes(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    Path("rank.py").write_text(RANK)
    settings = options("epochs=5", "network.width=8", "data.validation=0.1", "pretrain=0.4", "distill=0.5")
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    command = [sys.executable, *torchrun, *meeting, "rank.py", "train", "digits", *settings, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)  # one result, printed once
    assert (result["processes"], result["mismatches"], result["test_accuracy"] > 0.8) == (2, 0, True)
    assert Path("state-0").read_text() == Path("state-1").read_text()
    assert (Path("machine-0/runs/digits/model.trit").exists(), list(Path("machine-1").iterdir())) == (True, [])


@pytest.mark.slow
def test_the_best_epoch_is_chosen_on_validation_and_the_test_set_changes_nothing(train):
    fit, test = (sets.load("digits", part) for part in ("train", "test"))
    settings = "epochs=6", "network.width=4", "data.validation=0.05", "keep=best", "schedule=constant"
    for name, labels in ("true", test.y), ("false", test.y[::-1]):
        np.savez(f"{name}.npz", x_train=fit.x, y_train=fit.y, x_test=test.x, y_test=labels)
        result = train("digits", *settings, "shadow_learning_rate=3.0", "--data", f"{name}.npz", "--out", name)
    assert Path("true/model.trit").read_bytes() == Path("false/model.trit").read_bytes()
    validation = load_problem(recipe.load("digits", settings)).validation
    best = max(epoch["validation_accuracy"] for epoch in result["history"])
    assert (tritlab.load("true/model.trit").run(validation.x).argmax(1) == validation.y).mean() == best
    assert result["validation_accuracy"] == best


@pytest.mark.slow
def test_leave_one_out_holds_out_each_training_input(train):
    y = np.arange(10) % 2
    np.savez("set.npz", x=np.eye(2)[y], y=y)
    result = train(
        "table", "--data", "set.npz", "folds=leave-one-out", "data.validation=0", "epochs=40", "network.width=16"
    )
    assert result["cross_validation"]["folds"] == [1] * 8


@pytest.mark.parametrize(
    "settings",
    [
        ["optimizer=sgd", "learning_rate=0.3", "shadow_learning_rate=30.0"],
        ["optimizer=momentum", "learning_rate=0.05", "shadow_learning_rate=5.0"],
        ["optimizer=rmsprop", "loss=squared-hinge", "schedule=drop"],
        ["precision=bfloat16", "network.name=mlp", "network.width=32"],
        ["precision=float16", "network.name=mlp", "network.width=32"],
    ],
)
@pytest.mark.sampled
def test_each_way_of_descending_learns(settings):
    assert trained("epochs=4", "network.width=8", *settings).history[-1].train_accuracy > 0.6


@pytest.mark.slow
def test_torch_compile_traces_each_stage_once_while_the_noise_falls(monkeypatch):
    graphs, compile_ = [], torch.compile
    backend = lambda graph, _: graphs.append(graph) or graph.forward  # noqa: E731
    monkeypatch.setattr(torch, "compile", lambda model: compile_(model, backend=backend, fullgraph=True))
    settings = "network.name=mlp", "network.options.depth=1", "epochs=3", "pretrain=0.3", "quantize.method=ana"
    compiled, eager = trained(*settings, "compile=true"), trained(*settings)
    assert len(graphs) == 2
    assert compiled.history[-1].loss == pytest.approx(eager.history[-1].loss, rel=0.05)


def test_the_losses_and_schedules_on_worked_values():
    scores, labels = torch.tensor([[0.5, -2.0, 0.0]]), torch.tensor([0])
    loss_of = partial(objective.loss_of, tasks.BY_NAME["classify"]())
    assert loss_of(scores, labels, None, Recipe(loss="squared-hinge")) == pytest.approx((0.25 + 0 + 1) / 3)
    assert loss_of(scores, labels, scores + 7, Recipe(distill=1.0)) == pytest.approx(0, abs=1e-6)
    # At a temperature of 2 the teacher says 3 to 1, and the student 1 to 1.
    teacher, divergence = torch.tensor([[2 * np.log(3), 0]]).float(), 0.75 * np.log(1.5) + 0.25 * np.log(0.5)
    mixed = loss_of(torch.zeros(1, 2), labels, teacher, Recipe(distill=0.25))
    assert mixed == pytest.approx(0.75 * np.log(2) + 0.25 * 4 * divergence)
    assert [objective.rate_factor(at, Recipe(schedule="drop")) for at in (0, 0.699, 0.7)] == [1, 1, 0.1]


def test_weight_decay_and_parameter_noise_touch_weights_alone():
    layer, settings = torch.nn.Linear(100, 100), Recipe(weight_decay=2.0)
    weight, bias = layer.weight.clone(), layer.bias.clone()
    with objective.perturbed(layer, 0.1):
        assert ((layer.weight - weight).std() / weight.std()).item() == pytest.approx(0.1, rel=0.05)
    assert torch.equal(layer.weight, weight)
    objective.prepare_step(objective.build_optimizer(layer, settings), 0.5, settings)
    torch.testing.assert_close((layer.weight, layer.bias), (weight * (1 - 0.01 * 0.5 * 2), bias))


@pytest.mark.parametrize("levels", ["int4", "int8"])
def test_weights_of_many_levels_learn_from_scratch_about_as_fast_as_ternary_ones(levels):
    def rate(weights, from_scratch):
        torch.manual_seed(0)
        layer = torch.nn.Sequential(torch.nn.Linear(200, 50))
        torch.nn.init.normal_(layer[0].weight)
        model = tritlab.quantize(layer, torch.randn(8, 200), weights=weights)
        return objective.build_optimizer(model, Recipe(), from_scratch).param_groups[0]["peak"]

    assert rate(levels, True) == pytest.approx(rate("ternary", True), rel=0.3)
    assert rate(levels, False) < rate("ternary", False) / 3


def test_averaging_gives_the_mean_of_the_last_steps():
    settings = recipe.load("digits", [*TINY, "epochs=1", "averaging=0.2"])
    trainer, seen = Trainer(settings, load_problem(settings), Team(torch.device("cpu"))), []
    trainer.train_epoch(lambda _: seen.append(trainer.model.features[0].weight.clone()))
    torch.testing.assert_close(trainer.model.features[0].weight, torch.stack(seen[-4:]).mean(0))  # of 21


def test_the_history_shows_the_layers_annealing_in_turn():
    first, last = trained("quantize.method=ana", "anneal.end=1.0", "pretrain=0").history
    assert list(first.noise.values()) == pytest.approx([0, 0, 0] + [3**0.5 / 6] * 3)
    assert not any(last.noise.values())
    assert all(0.05 < share < 0.8 for share in last.zeros.values())


@pytest.mark.parametrize("method", ["ana", "abc", "pact", "inq", "admm"])
def test_a_step_on_another_device_reads_no_value_back(method):
    # The meta device holds no values, so it fails wherever an accelerator would have to wait, or meets a CPU tensor.
    changes = [f"augment.{key}=0.5" for key in ("area", "brightness", "contrast", "saturation", "lighting")]
    settings = recipe.load(
        "digits", [*TINY, *changes, "augment.pad=1", "augment.flip=true", f"quantize.method={method}"]
    )
    problem, device = load_problem(settings), torch.device("meta")
    model = models.quantised(models.float_model(settings, problem), settings, problem).to(device)
    ((x, labels),) = TrainingFeed(problem, settings.augment, device).augmented([np.arange(8)], seed=0)
    objective.loss_of(problem.task, model(x), labels, None, settings).backward()
    assert all(parameter.grad.device == device for parameter in model.parameters())


def test_annealing_settings_draw_a_warning_under_the_default_method():
    with pytest.warns(UserWarning, match="does not anneal"):
        assert models.method_of(recipe.load("digits", ["anneal.end=0.9"])).clip == 1.5


def test_a_narrow_strided_shortcut_stays_out_of_the_layout_in_which_torch_corrupts_memory():
    settings = recipe.load("table", [*TINY, "data.name=digits", "network={name='resnet18', width=4}"])
    model = models.float_model(settings, load_problem(settings))
    assert all(parameter.is_contiguous() for parameter in model.parameters())
    assert models.suits_channels_last(tritlab.nets.resnet18(16), settings)
