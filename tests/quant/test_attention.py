"""Quantizing and training models with attention or recurrence."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

import tritlab
from support.attending import RECURRENT, TEXT, tokens
from support.models import Call, exact_program
from tritlab.quant.example import call, tensors_in
from tritlab.quant.layers import QuantLayer
from tritlab.quant.parents import open_modules

MODELS = TEXT | RECURRENT


def case(name):
    return MODELS[name](), tokens() if name in TEXT else torch.randn(3, 6, 5)


def opened(model):
    model = copy.deepcopy(model)
    open_modules(model)
    return model


def assert_close(ours, theirs):
    torch.testing.assert_close(list(tensors_in(ours)), list(tensors_in(theirs)), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_opened_modules_give_torchs_outputs_gradients_and_keys(name):
    theirs, inputs = case(name)
    ours = opened(theirs.eval())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    results = []
    for model in ours, theirs:
        outputs = list(tensors_in(call(model, inputs)))
        sum(y.sin().sum() for y in outputs).backward()
        results.append([*outputs, *(p.grad for p in model.parameters())])
    assert_close(*results)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_opened_recurrent_layers_take_packed_and_unbatched_sequences(kind):
    theirs, x = kind(5, 8, 2, bidirectional=True), torch.randn(6, 3, 5)
    state = torch.randn(2, 4, 3, 8).unbind() if kind is nn.LSTM else torch.randn(4, 3, 8)
    for inputs in (pack_padded_sequence(x, [2, 6, 4], enforce_sorted=False), state), (x[:, 0],):
        assert_close(opened(theirs)(*inputs), theirs(*inputs))


@pytest.mark.parametrize(
    "options",
    [{}, {"need_weights": False}, {"average_attn_weights": False}, {"attn_mask": torch.randn(6, 5, 5)}],
    ids=["plain", "no weights", "by head", "a mask for each head"],
)
@pytest.mark.parametrize("training", [False, True])
def test_opened_attention_takes_torchs_options(options, training):
    theirs, (q, k) = nn.MultiheadAttention(8, 2).train(training), torch.randn(2, 5, 3, 8)
    for inputs in (q, q, q), (q, k, k), (q, q, k):
        assert_close(opened(theirs)(*inputs, **options), theirs(*inputs, **options))


@pytest.mark.parametrize("name", MODELS)
def test_at_eight_bits_the_model_stays_near_the_float_one(name):
    model, inputs = case(name)
    quantized = tritlab.quantize(model.eval(), inputs, weights="int8", activations="int8")
    for ours, theirs in zip(tensors_in(call(quantized, inputs)), tensors_in(call(model, inputs)), strict=True):
        assert (ours - theirs).norm() < 0.04 * theirs.norm()


def test_the_defaults_are_ternary_weights_and_eight_bits_for_each_token():
    model = tritlab.quantize(*case("encoder"))
    layers = [module for module in model.modules() if isinstance(module, QuantLayer)]
    assert len(layers) == 1 + 2 * 4  # the rows of the positions are constants
    assert {layer.weight_quantizer.grid for layer in layers} == {(-1, 1, 1)}
    inputs = [layer.input_quantizer for layer in layers[1:]]
    assert {(each.token_measure, each.grid.high >= 127) for each in inputs} == {("peak", True)}


def test_a_large_token_does_not_coarsen_the_others():
    x = torch.randn(2, 5, 16)
    model = tritlab.quantize(nn.Linear(16, 4), x, overrides={"*": {"per_token": True}}).eval()
    louder = x * torch.tensor([1, 1, 1e4, 1, 1])[:, None]
    assert torch.equal(model(louder)[:, :2], model(x)[:, :2])
    torch.testing.assert_close((model(louder) - model.bias)[:, 2], 1e4 * (model(x) - model.bias)[:, 2], atol=1, rtol=0)


@pytest.mark.parametrize("options", [{}, {"method": "ana"}, {"activations": "ternary"}], ids=str)
@pytest.mark.parametrize("name", ["encoder", "written out", "stacked gru"])
@pytest.mark.sampled
def test_it_learns_and_the_trained_model_is_exact(name, options):
    model, inputs = case(name)
    model = tritlab.quantize(model, inputs, **options)
    target = torch.randn_like(next(tensors_in(call(model, inputs)))).clamp(-0.8, 0.8)

    def loss():
        return functional.mse_loss(next(tensors_in(call(model, inputs))), target)

    model.eval()
    before, optimizer = loss().item(), torch.optim.Adam(model.parameters(), 0.02)
    tritlab.attach(model.train(), optimizer, steps=80)
    for _ in range(80):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in model.parameters() if parameter.dim() > 1)
    model.eval()
    assert loss().item() < 0.7 * before
    exact_program(model, inputs)


@torch.no_grad()
def test_eval_mode_follows_a_write_to_the_weights_data():
    model, inputs = case("fused")
    model = tritlab.quantize(model, inputs).eval()
    before = model(*inputs)
    model.out.weight.data.neg_()
    torch.testing.assert_close(model(*inputs) - model.out.bias, model.out.bias - before)


@pytest.mark.parametrize("kind", [nn.GRU, nn.TransformerEncoderLayer])
def test_a_pickle_a_copy_and_a_state_give_the_same_bits(kind):
    def quantized():
        return tritlab.quantize(kind(8, 2, batch_first=True), torch.randn(2, 5, 8)).eval()

    model, restored, x = quantized(), quantized(), torch.randn(3, 4, 8)
    restored.load_state_dict(model.state_dict())
    for other in restored, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert all(map(torch.equal, tensors_in(other(x)), tensors_in(model(x))))


class Own(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, need_weights=False)[0]


def test_a_subclass_of_attention_keeps_its_forward_pass():
    x = torch.randn(2, 5, 8)
    model = tritlab.quantize(Own(8, 2, batch_first=True), x)
    assert isinstance(model.in_proj, QuantLayer)
    exact_program(pickle.loads(pickle.dumps(model)), x)


def test_a_state_from_when_attention_stayed_in_float_restores_that():
    def build():
        attention = nn.MultiheadAttention(8, 2, batch_first=True)
        return Call(
            lambda m, x: m.head(m.attention(x, x, x, need_weights=False)[0]), attention=attention, head=nn.Linear(8, 3)
        )

    original, x = build().eval(), torch.randn(4, 5, 8)
    attended = original.attention(x, x, x, need_weights=False)[0].detach()
    head = tritlab.quantize(original.head, attended, overrides={"*": {"activations": "ternary"}}).eval()
    state = original.state_dict() | {f"head.{key}": value for key, value in head.state_dict().items()}
    model = tritlab.quantize(build(), x).eval()
    model.load_state_dict(state)
    assert_close(model(x), head(attended))
