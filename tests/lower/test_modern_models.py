"""Whole networks with gates, upsampling, embeddings and several inputs and outputs, from float to each export."""

import copy
import pickle
import subprocess
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune

import tritlab
from support import assert_same_outputs
from support.models import Call, arrays_in, everywhere, exact_program
from support.modern import MODELS, Table
from tritlab.quant.example import call, map_tensors, tensors_in
from tritlab.quant.layers import QuantLayer


def built(name):
    model, example = (make() for make in MODELS[name])
    for _ in range(20):  # so that norms have statistics
        call(model, example)
    return model.eval(), example


def train(model, example, steps=12):
    """Return the losses of a few steps towards outputs of 1."""
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.02), []
    tritlab.attach(model.train(), optimizer, steps=steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = sum((y[:, 0] - 1).square().mean() for y in tensors_in(call(model, example)) if y.requires_grad)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sampled
def test_it_trains_and_has_the_same_bits_everywhere(name, tmp_path):
    model, example = built(name)
    model = tritlab.quantize(model, example)
    first, *_, last = train(model, example)
    assert last < first
    program = exact_program(model, example)
    given = map_tensors(torch.Tensor.numpy, example)
    expected = arrays_in(program.run(given))
    assert_same_outputs(arrays_in(program.run(map_tensors(lambda x: x[2:3], given))), [y[2:3] for y in expected])

    program.save(tmp_path / "model.trit")
    assert_same_outputs(arrays_in(tritlab.load(tmp_path / "model.trit").run(given)), expected)
    program.export(tmp_path / "model.onnx", to="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feeds = {port.name: x for port, x in zip(session.get_inputs(), arrays_in(given), strict=True)}
    assert_same_outputs(session.run(None, feeds), expected)
    program.export(tmp_path / "c", to="c")
    subprocess.run(["cc", *(tmp_path / "c").rglob("*.c"), "-o", tmp_path / "example"], check=True)
    assert subprocess.run(tmp_path / "example", capture_output=True, check=False).stdout.endswith(b"passed\n")


@pytest.mark.parametrize("name", MODELS)
def test_at_eight_bits_it_is_close_to_the_float_model(name):
    model, example = built(name)
    program = exact_program(tritlab.quantize(model, example, weights="int8", activations="int8"), example)
    outputs = arrays_in(program.run(map_tensors(torch.Tensor.numpy, example)))
    for ours, truth in zip(outputs, arrays_in(call(model, example)), strict=True):
        error = (
            (ours != truth).mean() if truth.dtype == np.int64 else np.linalg.norm(ours - truth) / np.linalg.norm(truth)
        )
        assert error < 0.06


@dataclass
class Answer:
    scores: torch.Tensor
    extra: object = None


@pytest.mark.parametrize(
    ("wrap", "shape"),
    [
        (lambda y: [(y,)], lambda y: y),
        (lambda y: Answer(y), lambda y: y),
        (lambda y: Answer(y, (None, y, [y])), lambda y: {"scores": y, "extra": (y, [y])}),
        (lambda y: {0: y, "n": 3, "again": y}, lambda y: {0: y, "n": 3, "again": y}),
    ],
)
def test_outputs_keep_the_models_structure_without_its_nones(wrap, shape):
    x = torch.randn(3, 4)
    model = tritlab.quantize(Call(lambda m, x: wrap(m.layer(x)), layer=nn.Linear(4, 2)), x).eval()
    outputs = map_tensors(np.ndarray.tolist, tritlab.compile(model, x).run(x.numpy()))
    assert outputs == shape(model.layer(x).tolist())


def test_a_dict_is_keyword_arguments_and_what_is_no_tensor_stays_fixed():
    def forward(m, scale, *, parts, mask, unused):
        return m.layer(parts[0] * scale + parts[1]["pixels"]).masked_fill(~mask, -torch.inf).softmax(1)

    parts = [torch.randn(3, 4), {"pixels": torch.randint(9, (3, 4), dtype=torch.uint8)}]
    example = {"mask": torch.tensor([[True, False, True]] * 3), "parts": parts, "scale": 0.5, "unused": torch.ones(3)}
    program = exact_program(tritlab.quantize(Call(forward, layer=nn.Linear(4, 3)), example), example)
    assert (program.run(map_tensors(torch.Tensor.numpy, example))[:, 1] == 0).all()


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ((torch.ones(2, 5), torch.ones(3, 2).long()), r"same length.*\(2, 5\), \(3, 2\)"),
        ((), "it holds none"),
        ({1: torch.ones(2, 5)}, "names of the model's arguments"),
        ({"numbers": torch.ones(2, 5)}, "does not run.*categories"),
        ((torch.ones(2, 5), np.array([["a"]] * 2)), "must hold numbers"),
    ],
)
def test_a_bad_example_is_named(example, message):
    with pytest.raises(tritlab.Error, match=message):
        tritlab.quantize(Table(), example)


class SameConv(nn.Conv2d):
    def forward(self, x):
        return functional.conv2d(functional.pad(x, [0, 1, 0, 1]), self.weight, self.bias, stride=2)


class StandardisedConv(nn.Conv2d):
    def forward(self, x):
        weight = functional.batch_norm(self.weight.view(1, self.out_channels, -1), None, None, training=True)
        return self._conv_forward(x, weight.view_as(self.weight) * 0.2, self.bias)


class MaskedConv(nn.Conv2d):
    def __init__(self, *args):
        super().__init__(*args)
        self.register_buffer("mask", torch.rand_like(self.weight) < 0.7)

    def forward(self, x):
        return functional.conv2d(x, weight=self.weight * self.mask, bias=self.bias)


class GatedLinear(nn.Linear):
    def __init__(self, features):
        super().__init__(features, features)
        self.gate = nn.Linear(features, features)

    def forward(self, x):
        return super().forward(x) * self.gate(x).sigmoid()


def pruned(layer):
    return prune.l1_unstructured(layer, "weight", 0.5)


LAYERS = {
    "padding": lambda: SameConv(4, 4, 3),
    "standardised": lambda: StandardisedConv(4, 4, 3),
    "masked": lambda: MaskedConv(4, 4, 3),
    "with a child": lambda: GatedLinear(6),
    "weight norm": lambda: parametrizations.weight_norm(nn.Conv2d(4, 4, 3)),
    "a subclass' weight norm": lambda: parametrizations.weight_norm(SameConv(4, 4, 3)),
    "the older weight norm": lambda: nn.utils.weight_norm(nn.ConvTranspose2d(4, 4, 3)),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(6, 5)),
    "torch's pruning": lambda: pruned(nn.Conv2d(4, 4, 3)),
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "error::UserWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_subclasses_and_computed_weights_are_quantized(name):
    x, model = torch.randn(8, 4, 6, 6), nn.Sequential(nn.Conv2d(4, 4, 1), LAYERS[name]()).eval()
    fine = tritlab.quantize(model, x, weights="int8", activations="int8")
    assert np.linalg.norm(everywhere(fine, x) - model(x).detach().numpy()) < 0.03 * model(x).norm()
    quantized = tritlab.quantize(model, x)
    assert isinstance(quantized[1], QuantLayer)
    assert isinstance(quantized[1], parametrize.type_before_parametrizations(model[1]))
    first, *_, last = train(quantized, x)
    assert last < first
    expected = everywhere(quantized, x)
    (fresh := tritlab.quantize(model, 2 * x)).load_state_dict(quantized.state_dict())
    copies = [fresh] if parametrize.is_parametrized(model[1]) else [fresh, pickle.loads(pickle.dumps(quantized))]
    for twin in *copies, copy.deepcopy(quantized):
        np.testing.assert_array_equal(twin.eval()(x).detach(), expected)


def test_a_parametrization_can_be_removed_after_quantizing():
    x = torch.randn(4, 6)
    model = tritlab.quantize(parametrizations.weight_norm(nn.Linear(6, 3)), x).eval()
    before = everywhere(model, x)
    parametrize.remove_parametrizations(model, "weight")
    np.testing.assert_array_equal(everywhere(model, x), before)


@pytest.mark.parametrize("method", ["xnor", "abc", "gxnor", "inq", "admm", "msa", "pact"])
def test_every_method_trains_a_transposed_convolution_and_an_embedding(method):
    def forward(m, ids):
        return m.up(m.table(ids).mT)

    ids = torch.randint(9, (4, 5))
    model = Call(forward, table=nn.Embedding(9, 4), up=nn.ConvTranspose1d(4, 6, 3, 2, groups=2))
    model = tritlab.quantize(model, ids, method=method, activations="ternary")
    before = model.up.weight.detach().clone()
    train(model, ids)
    assert method in ("gxnor", "msa") or not torch.equal(before, model.up.weight)
    exact_program(model, ids)


def test_layers_that_cannot_be_quantized_say_why():
    class Mixed(nn.Linear):
        def forward(self, x):
            return x @ self.weight.T

    class Dynamic(nn.Linear):
        def forward(self, x):
            return functional.linear(x, self.weight * x.sum())

    layers = nn.Linear(4, 4), Mixed(4, 4), Dynamic(4, 4), parametrizations.weight_norm(nn.Linear(4, 4))
    reasons = r"1 \(it does not call linear on its weight\)", r"2 \(its weight depends", r"3 \(its weight is computed"
    with pytest.warns(UserWarning, match="".join(f"(?=.*{reason})" for reason in reasons)):
        tritlab.quantize(nn.Sequential(*layers), torch.randn(2, 4), method="inq")
