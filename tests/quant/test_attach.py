import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import tritlab
from support.models import Call, small_cnn
from tritlab.methods import ANA, Schedule


@pytest.fixture
def x():
    return torch.randn(16, 1, 8, 8)


def attached(x, steps, **options):
    model = tritlab.quantize(small_cnn(), x, **options)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    return model, optimizer, tritlab.attach(model, optimizer, steps=steps)


def train(model, optimizer, x, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        (model(x) - x[:, 0, 0, :3]).square().mean().backward()
        optimizer.step()


def is_hard(layer):
    return torch.equal(layer.weight_codes(), layer.weight_codes().round())


def test_the_forward_pass_is_soft_only_in_training_and_once_attached(x):
    assert is_hard(tritlab.quantize(small_cnn(), x, method="ana")[5])
    assert is_hard(attached(x, 10)[0][5])
    model, _, _ = attached(x, 10, method="ana")
    assert not is_hard(model[5])
    assert is_hard(model.eval()[5])


def test_layers_anneal_in_call_order_and_an_input_with_its_producer():
    parts = {name: nn.Linear(4, 4) for name in ("last", "first", "middle")}
    model = Call(lambda m, x: m.last(m.middle(m.first(x))), **parts)
    model = tritlab.quantize(model, torch.randn(9, 4), method=ANA(schedule=Schedule(end=0.6)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    tritlab.attach(model, optimizer, steps=10)
    for _ in range(3):
        optimizer.step()
    assert [m.weight_quantizer.shares[0] for m in (model.first, model.middle, model.last)] == pytest.approx([0, 0.5, 1])
    assert [m.input_quantizer.shares[0] for m in (model.middle, model.last)] == pytest.approx([0, 0.5])
    assert not model.first.input_quantizer._is_soft


@pytest.mark.parametrize("synchronous", [False, True])
def test_only_synchronous_annealing_stops_the_gradient_and_it_stays_in_the_graph(x, synchronous):
    model, optimizer, _ = attached(x, 10, method=ANA(synchronous=synchronous))
    train(model, optimizer, x, 6)
    assert is_hard(model[8])
    assert [bool(model[i].weight.grad.any()) for i in (0, 5, 8)] == [not synchronous] * 3


def test_weights_alone_can_anneal(x):
    model, _, _ = attached(x, 10, method=ANA(anneal_activations=False))
    assert (model[5].weight_quantizer._is_soft, model[5].input_quantizer._is_soft) == (True, False)


@pytest.mark.parametrize("levels", ["binary", "ternary", "int3", "int8"])
def test_a_clipped_weight_still_gets_a_gradient(levels):
    model = tritlab.quantize(nn.Linear(30, 200), torch.randn(8, 30), weights=levels)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    tritlab.attach(model, optimizer, steps=100)
    model.weight.data = model.weight.sign().detach() * 1000
    optimizer.step()
    assert model.weight.abs().max() < 1
    model.weight_codes().sum().backward()
    assert (model.weight.grad > 0).all()


def test_steps_are_counted_once_whatever_the_optimizers_and_attachments(x):
    model = tritlab.quantize(small_cnn(), x)
    first, second = (torch.optim.SGD(part.parameters(), 0.01) for part in (model[:4], model[4:]))
    tritlab.attach(nn.DataParallel(model), [first, second], steps=10)
    handle = tritlab.attach(model, first, steps=10)
    for _ in range(3):
        model(x).sum().backward()
        model(x).sum().backward()
        first.step()
        second.step()
    assert handle.progress == 0.3


def test_progress_is_never_reset_and_stops_on_remove(x):
    model, optimizer, handle = attached(x, 10)
    train(model, optimizer, x, 2)
    handle.remove()
    train(model, optimizer, x, 2)
    assert handle.progress == 0.2
    assert tritlab.attach(model, torch.optim.SGD(model.parameters(), 0.1), steps=1000).progress == 0.2


def test_three_steps_and_three_more_equal_six(x):
    whole, optimizer, _ = attached(x, 10)
    train(whole, optimizer, x, 3)
    saved = copy.deepcopy((whole.state_dict(), optimizer.state_dict()))
    train(whole, optimizer, x, 3)

    resumed, optimizer, handle = attached(x.abs() * 7, 10)  # other signs and steps, which the state must replace
    resumed.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    train(resumed, optimizer, x, 3)
    assert handle.progress == 0.6
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_torch_compile_traces_once_and_trains_alike(x):
    model, optimizer, _ = attached(x, 8)
    twin = copy.deepcopy(model)
    twin_optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    graphs = []
    compiled = torch.compile(twin, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    tritlab.attach(compiled, twin_optimizer, steps=8)
    for _ in range(5):
        torch.testing.assert_close(compiled(x), model(x), atol=1e-4, rtol=1e-4)
        train(model, optimizer, x, 1)
        train(compiled, twin_optimizer, x, 1)
        twin.load_state_dict(model.state_dict())
    assert len(graphs) == 1


@pytest.mark.parametrize(("victim", "message"), [(5, "every weight of 5"), (6, "every input of 8")])
def test_a_layer_that_dies_in_training_is_reported(x, victim, message):
    model, optimizer, _ = attached(x, 4, method="ste")
    for parameter in model[victim].parameters():
        parameter.data.zero_()
        parameter.requires_grad_(False)
    with pytest.warns(UserWarning, match="rounds to 0") as caught:
        train(model, optimizer, x, 4)
    assert any(message in str(warning.message) for warning in caught)


def test_mistakes_are_named(x):
    original = small_cnn()
    model = tritlab.quantize(original, x)
    optimizer = torch.optim.SGD(original.parameters(), 0.1)
    with pytest.raises(tritlab.Error, match="no quantized layer"):
        tritlab.attach(original, optimizer, steps=5)
    with pytest.raises(tritlab.Error, match="returns a copy"):
        tritlab.attach(model, optimizer, steps=5)
    with pytest.raises(tritlab.Error, match="1 or more"):
        tritlab.attach(model, optimizer, steps=0)


class Forwarding(torch.optim.Optimizer):
    """A wrapper that never calls `Optimizer.__init__`."""

    def __init__(self, inner):
        self.inner, self.param_groups = inner, inner.param_groups
        self._optimizer_step_post_hooks = {}

    def step(self, closure=None):
        return self.inner.step(closure)


class Subclass(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize(
    "wrap",
    [
        Forwarding,
        lambda inner: Forwarding(Forwarding(inner)),
        lambda inner: SimpleNamespace(optimizer=inner, step=inner.step),
        lambda inner: Subclass(inner.param_groups),
    ],
)
def test_a_wrapped_optimizer_counts_each_step_once(x, wrap):
    model = tritlab.quantize(small_cnn(), x)
    optimizer = wrap(torch.optim.SGD(model.parameters(), 0.1))
    tritlab.attach(model, optimizer, steps=10)
    handle = tritlab.attach(model, optimizer, steps=10)
    for _ in range(3):
        optimizer.step()
    assert handle.progress == 0.3
    with pytest.raises(tritlab.Error, match="needs a torch optimizer"):
        tritlab.attach(model, SimpleNamespace(step=print), steps=10)
