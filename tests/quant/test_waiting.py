"""A training step never waits for an accelerator. The meta device stands in for one: reading from it raises."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tritlab
from support.models import descend, small_cnn
from tritlab import methods
from tritlab.quant import health
from tritlab.quant.example import tensors_in
from tritlab.quant.methods import BY_NAME

VARIANTS = [
    methods.ANA(synchronous=True, forward="sample"),
    methods.STE(steps="learned"),
    methods.PACT(penalty=0.01),
    methods.BinaryConnect(stochastic=True),
]


class Waits(TorchDispatchMode):
    """Notes the other calls that wait: copies from the host, and checks of a solver's result."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        from_host = any(x.is_cpu and (x.dim() or "copy" in str(func)) for x in tensors_in((args, kwargs)))
        if any(y.is_meta for y in tensors_in(result)) and (from_host or "lift_fresh" in str(func)):
            self.calls.append(func)
        self.calls += [func] * ("check_errors" in str(func))
        return result


def test_the_stand_in_sees_each_way_of_waiting():
    x = torch.ones(2, device="meta")
    with Waits() as waits:
        x.copy_(torch.tensor([1.0, 2.0]))
        torch.ones(2).to("meta")
    assert len(waits.calls) == 2
    for read in x.tolist, x[0].item, x[0].__bool__, x.nonzero:
        with pytest.raises((RuntimeError, NotImplementedError)):
            read()


@pytest.mark.parametrize("method", [*BY_NAME, *VARIANTS], ids=lambda method: str(method).partition("(")[0])
@pytest.mark.sampled
def test_no_step_of_a_whole_run_waits(method):
    x = torch.randn(4, 1, 8, 8)
    model, x = tritlab.quantize(small_cnn(), x, method=method).to("meta"), x.to("meta")
    model[1].eval()  # a frozen norm
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    handle = tritlab.attach(model, optimizer, steps=3)
    with Waits() as waits:
        for _ in range(3):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
        assert handle.progress == 1
    assert waits.calls == []


@pytest.mark.filterwarnings("error::UserWarning")
def test_on_an_accelerator_a_dead_layer_is_reported_on_leaving_training(monkeypatch):
    monkeypatch.setattr(health, "on_host", lambda _: False)
    x = torch.randn(4, 1, 8, 8)
    model = tritlab.quantize(small_cnn(), x)
    model[8].weight.requires_grad_(False).zero_()
    descend(model, x, 2)
    with pytest.warns(UserWarning, match="every weight of 8"):
        model.eval()
