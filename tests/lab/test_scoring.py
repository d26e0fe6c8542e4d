"""`run` and `eval` on programs that are more than one array of floats to another."""

import json

import numpy as np
import pytest

from tritlab.ir import ops
from tritlab.ir.builder import Builder, apply
from tritlab.ir.structure import TENSOR, Structure
from tritlab.ir.weights import Weights
from tritlab.runtime import Program

PAIR = Structure("dict", (TENSOR, TENSOR), ("a", "b"))
LABELS = np.array([2, 0, 1, 2])


@pytest.fixture
def files(tmp_path):
    def write(graph):
        Program(graph).save(tmp_path / "model.trit")
        np.savez(tmp_path / "data.npz", x=LABELS[:, None], y=LABELS)
        return tmp_path / "model.trit", tmp_path / "data.npz"

    return write


def one_hot(builder):
    table = ops.Embedding(weights=Weights.pack(np.eye(3), None))
    return apply(table, builder.input((1,), "int32")).reshape((1, 3))


def test_integers_go_in_and_the_first_output_is_scored(cli, files):
    builder = Builder()
    scores = one_hot(builder)
    model, data = files(builder.graph(scores, -scores, output_structure=PAIR))
    assert [row["class"] for row in json.loads(cli("run", model, data, "--json").out)] == ["2", "0", "1", "2"]
    assert json.loads(cli("eval", model, "--data", data, "--json").out)["accuracy"] == 1
    found = json.loads(cli("analyze", model, "--data", data, "--target", "cortex-m4", "--json").out)
    assert found["models"][0]["modelling"]["scores"]["as_given"]["score"] == 1


@pytest.mark.parametrize(
    ("graph_of", "message"),
    [
        (lambda b: b.graph(one_hot(b) + b.input((3,)), input_structure=PAIR), "takes 2 inputs (a, b)"),
        (lambda b: b.graph(apply(ops.Reduce("argmax", 1), one_hot(b))), "its first output holds int32"),
    ],
)
def test_what_a_file_cannot_feed_or_a_class_cannot_come_from_is_refused(cli, files, graph_of, message):
    model, data = files(graph_of(Builder()))
    for outcome in cli("run", model, data), cli("eval", model, "--data", data):
        assert outcome.status == 2
        assert message in outcome.err
