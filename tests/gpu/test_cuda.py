"""Training on an accelerator (`make test-gpu`). TRITLAB_TEST_DEVICE names another device than "cuda", such as "mps"."""

import json
import os
from pathlib import Path

import pytest
import torch

from support import scenes
from support.runs import interrupting, options
from tritlab.lab.trainer import Trainer
from tritlab.quant.methods import BY_NAME

DEVICE = os.environ.get("TRITLAB_TEST_DEVICE", "cuda")
DIGITS = "digits", "network.width=16", "epochs=8"

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        DEVICE.startswith("cuda") and not torch.cuda.is_available(),
        reason=f"torch {torch.__version__} "
        + ("finds no CUDA device" if torch.version.cuda else "is built without CUDA"),
    ),
]


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words, command="train"):
        outcome = cli(command, *options(*words), "--device", DEVICE, "--json")
        assert outcome.status == 0, outcome.err
        result = json.loads(outcome.out)
        assert result["device"] == DEVICE.partition(":")[0]
        assert not (result["exact"] and result["mismatches"])
        return result

    return call


@pytest.mark.parametrize("method", [*BY_NAME, "float"])
def test_every_method_learns(train, method):
    assert train(*DIGITS, f"quantize.method={method}")["test_accuracy"] > 0.8


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", ["auto", "ana"])
def test_both_half_precisions_learn(train, precision, method):
    assert train(*DIGITS, f"quantize.method={method}", f"precision={precision}", "pretrain=0.3")["test_accuracy"] > 0.9


def test_torch_compile_learns(train):
    assert train(*DIGITS, "quantize.method=ana", "compile=true")["test_accuracy"] > 0.9


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_broken_run_resumes_to_the_same_program(train, cli, precision):
    words = (*DIGITS, "epochs=4", "pretrain=0.25", f"precision={precision}")
    train(*words, "--out", "whole")
    with interrupting(Trainer, after=2):
        assert cli("train", *options(*words), "--device", DEVICE, "--out", "broken").status
    train(*words, "--out", "broken", "--resume")
    assert Path("broken/model.trit").read_bytes() == Path("whole/model.trit").read_bytes()


def test_the_other_tasks_and_a_search_learn(train):
    scenes.write_masks("masks", range(30))
    scenes.write_boxes("boxes", range(50), "yolo")
    scenes.write_sounds("sounds", 20)
    small = "epochs=25", "batch_size=4", "network.width=8", "network.options.depth=3"
    assert train("segment", "--data", "masks", "data.size=48", *small)["test_miou"] > 0.7
    assert train("detect", "--data", "boxes", *small)["test_map50"] > 0.7
    assert train("keywords", "--data", "sounds", "epochs=15", "batch_size=8")["test_accuracy"] > 0.8
    assert train(*DIGITS, "--target", "cortex-m4", "--max-flash", "24KB", command="search")["test_accuracy"] > 0.8


def test_a_short_run_on_cifar10(train):
    folder = Path(os.environ.get("TRITLAB_DATA", "absent"), "cifar10")
    data = ["--data", folder] if folder.is_dir() else []  # and otherwise it is downloaded
    assert train("cifar10", *data, "network.width=32", "epochs=6")["test_accuracy"] > 0.7
