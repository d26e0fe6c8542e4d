"""A model may be written, and a quantized one used, in any way that torch allows."""

import copy
import inspect
import pickle
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, jacfwd, jacrev, stack_module_state, vmap

import tritlab
from support import assert_same_bits
from support.models import Call, descend, everywhere, small_cnn
from tritlab.quant.methods import BY_NAME


@pytest.fixture
def x():
    return torch.randn(8, 6)


def recursive(m):
    def act(h, left=1):
        return act(h, left - 1) if left else m.norm(h).relu()

    return act


def through_a_list(m):
    parts = [m.norm, torch.relu]
    return lambda h: parts[1](parts[0](h))


def through_a_weak_reference(m):
    parent = weakref.ref(m)
    return lambda h: parent().norm(h).relu()


CLOSURES = {
    "self": lambda m: lambda h: m.norm(h).relu(),
    "a default": lambda m: lambda h, norm=m.norm: norm(h).relu(),
    "a keyword": lambda m: lambda h, *, norm=m.norm: norm(h).relu(),
    "a partial": lambda m: partial(lambda slope, h: m.norm(h).relu() * slope, 2),
    "a decorated method": lambda m: torch.enable_grad()(m.norm.forward),
    "a tensor's method": lambda m: m.norm.weight.mul,
    "recursion": recursive,
    "a list": through_a_list,
    "a weak reference": through_a_weak_reference,
}


class Closing(nn.Module):
    def __init__(self, closure):
        super().__init__()
        self.a, self.norm, self.b = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)
        self.acts = {"hidden": (closure(self),)}

    def forward(self, x):
        return self.b(self.acts["hidden"][0](self.a(x)))


@pytest.mark.parametrize("name", CLOSURES)
def test_a_closure_leads_to_the_copy_and_the_original_is_untouched(x, name):
    original = Closing(CLOSURES[name])
    before = copy.deepcopy(original.state_dict())
    model = tritlab.quantize(original, x)
    descend(model, x, 2)
    assert not torch.equal(model.norm.weight, original.norm.weight)
    trained = copy.deepcopy(model.state_dict())
    tritlab.compile(model, x)
    torch.testing.assert_close((original.state_dict(), model.state_dict()), (before, trained), rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in original.parameters())
    everywhere(model, x)


def test_a_hook_writes_to_the_copy_or_to_what_lies_outside_the_model(x):
    original, outside, calls = nn.Sequential(nn.Linear(6, 3)), [], 0
    original.inside = []

    def hook(*_):
        nonlocal calls
        calls += 1
        outside.append(1)
        original.inside.append(1)

    original[0].register_forward_hook(hook)
    model = tritlab.quantize(original, x)
    model(x)
    assert original.inside == []
    assert len(model.inside) == len(outside) == calls > 0


@pytest.mark.parametrize("source", ["lambda h: model.norm(h)", "lambda h, holder=holder: holder.norm(h)"])
def test_a_copy_that_would_still_use_the_original_is_refused_before_it_does(x, source):
    def reach_out(model):
        model.acts["hidden"] = [eval(source, {"model": model, "holder": SimpleNamespace(norm=model.norm)})]
        return model

    original = Closing(CLOSURES["self"])
    for use, model in (tritlab.compile, tritlab.quantize(original, x)), (tritlab.quantize, original):
        with pytest.raises(tritlab.Error, match=r"still uses the original's norm\."):
            use(reach_out(model), x)
        assert model.norm.num_batches_tracked == 0


def test_train_may_return_nothing(x):
    class Careless(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)

    original = Careless(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model = tritlab.quantize(original, x)
    program = tritlab.compile(model, x)
    model.eval()
    assert_same_bits(program.run(x.numpy()), model(x).detach())
    assert "quantized" in str(tritlab.analyze(model, x))


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)

    def forward(self, pixels, scale=1.0):
        return self.conv(pixels).mean((2, 3)).softmax(1)


def test_forward_called_directly_gives_the_programs_bits():
    x = torch.randn(8, 1, 21, 21)
    model = tritlab.quantize(Pooled(), x).eval()
    expected = everywhere(model, x)
    for twin in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert (type(twin), twin.forward.__self__) == (Pooled, twin)
        assert_same_bits(twin.forward(x).detach(), expected)
    assert inspect.signature(model.forward) == inspect.signature(Pooled().forward)
    replica = model._replicate_for_data_parallel()
    assert replica.forward.__self__ is replica
    for mode in True, False:
        torch.testing.assert_close(torch.compile(model.train(mode), fullgraph=True, backend="eager")(x), model(x))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("method", BY_NAME)
def test_vmap_gives_the_gradient_of_each_input(method, training):
    x = torch.randn(3, 1, 6, 6)
    layers = nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.SiLU(), nn.Flatten(), nn.Linear(64, 2)
    model = tritlab.quantize(nn.Sequential(*layers), x, method=method)
    descend(model, x, 1, planned=10)
    parameters = dict(model.train(training).named_parameters())

    def loss(parameters, one):
        return functional_call(model, parameters, one[None]).square().sum()

    batched = vmap(grad(loss), in_dims=(None, 0))(parameters, x)
    for index, one in enumerate(x):
        expected = torch.autograd.grad(loss(parameters, one), list(parameters.values()), materialize_grads=True)
        torch.testing.assert_close([each[index] for each in batched.values()], list(expected), atol=1e-4, rtol=1e-4)


def test_jacobians_agree_and_an_ensemble_runs_under_vmap(x):
    models = [tritlab.quantize(nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2)), x) for _ in range(2)]
    expected = torch.autograd.functional.jacobian(models[0], x[0])
    assert expected.any()
    for jacobian in jacfwd, jacrev:
        torch.testing.assert_close(jacobian(models[0])(x[0]), expected)
    together = vmap(lambda *state: functional_call(models[0], state, x))(*stack_module_state(models))
    torch.testing.assert_close(together, torch.stack([model(x) for model in models]))


@pytest.mark.parametrize("kind", [">f4", ">f8", ">i2", ">u2", "<u4", np.longdouble])
def test_an_example_may_be_any_array_of_numbers(kind):
    x, original = np.arange(4 * 64).reshape(4, 1, 8, 8) % 23, small_cnn()
    given = np.asfortranarray(x[::-1].astype(kind))[::-1]
    ours, theirs = (tritlab.quantize(original, example) for example in (given, x.astype(np.float32)))
    assert_same_bits(tritlab.compile(ours, given).run(x), everywhere(theirs, x))


@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.enable_grad,
        torch.inference_mode,
        partial(torch.autocast, "cpu", torch.bfloat16),
        partial(torch.autocast, "cpu", enabled=False),
    ],
)
def test_a_context_inside_forward_or_around_compile_changes_nothing(x, context):
    def forward(m, x):
        with context():
            h = m.a(x).softmax(1)
            with torch.no_grad():
                h = h.relu_()
        return m.b(h * 2)

    model = tritlab.quantize(Call(context()(forward), a=nn.Linear(6, 8), b=nn.Linear(8, 2)), x)
    expected = everywhere(model, x)
    with context():
        assert_same_bits(tritlab.compile(model, x).run(x.numpy()), expected)


def test_a_float_layer_that_autocast_narrows_is_refused_with_advice(x):
    model = Call(torch.autocast("cpu", torch.bfloat16)(lambda m, x: m.b(m.a(x))), a=nn.Linear(6, 8), b=nn.Linear(8, 2))
    with pytest.raises(tritlab.Error, match=r"it gives torch\.bfloat16.*outside autocast"):
        tritlab.compile(tritlab.quantize(model, x, keep_float=["b"]), x)


@pytest.mark.parametrize("is_root", [True, False])
def test_a_module_that_fx_traced_keeps_its_hooks_and_is_exact(x, is_root):
    class Shares(nn.Sequential):
        def forward(self, x):
            return self[0](x).tanh().softmax(1)

    traced = torch.fx.symbolic_trace(Shares(nn.Linear(6, 6)))
    traced.register_forward_hook(lambda module, inputs, y: y + 100)
    model = tritlab.quantize(traced if is_root else nn.Sequential(traced, nn.ReLU()), x).eval()
    program = tritlab.compile(model, x)
    assert program.exact
    assert (model(x) >= 100).all()
    assert_same_bits(program.run(x.numpy()), model(x).detach().numpy())
