"""What all methods share, as one table; and each one's defining rule on a worked example."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import tritlab
from support.models import everywhere, filled
from tritlab import methods
from tritlab.ir.ops import Layer
from tritlab.quant.methods import BY_NAME
from tritlab.quant.methods.pact import sawb_coefficients
from tritlab.runtime import graph_of

# Each method, and the levels of its hidden layer's weights and input.
TABLE = [
    *[(name, "ternary", "ternary") for name in ("auto", "ana", "ste", "gxnor")],
    *[(name, "binary", "binary") for name in ("xnor", "bi-real", "abc")],
    *[(name, "binary", "None") for name in ("binary-connect", "msa", methods.BinaryConnect(stochastic=True))],
    *[(name, "ternary", "None") for name in ("inq", "admm")],
    ("pact", "int2", "int2"),
    (methods.ANA(forward="sample", schedule=methods.Schedule(windows="same-end")), "ternary", "ternary"),
    (methods.ANA(forward="mode", noise="triangular"), "ternary", "ternary"),
    (methods.STE(steps="learned", clip=2), "ternary", "ternary"),
]
STEPS = 120


def network():
    return nn.Sequential(
        *[nn.Conv1d(2, 12, 3, padding=1), nn.BatchNorm1d(12), nn.ReLU(), nn.Flatten()],
        *[nn.Linear(48, 24), nn.BatchNorm1d(24), nn.Hardtanh(), nn.Linear(24, 3), nn.BatchNorm1d(3)],
    )


def train(model, x, y, steps, state=None):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    if state:
        optimizer.load_state_dict(state)
    handle = tritlab.attach(model, optimizer, steps=STEPS)
    for step in steps:
        torch.manual_seed(step)
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    handle.remove()
    return copy.deepcopy(optimizer.state_dict())


def test_the_table_holds_every_named_method():
    assert {row[0] for row in TABLE} >= set(BY_NAME)


@pytest.mark.filterwarnings("ignore:the program is not exact")
@pytest.mark.parametrize(("method", "weights", "inputs"), TABLE)
@pytest.mark.sampled
def test_it_learns_resumes_and_compiles(method, weights, inputs):
    y = torch.arange(60) % 3
    x = torch.randn(3, 2, 4)[y] + 0.5 * torch.randn(60, 2, 4)
    model, resumed = (tritlab.quantize(network(), x, method=method) for _ in range(2))
    state = train(model, x, y, range(30))
    resumed.load_state_dict(model.state_dict())
    for each in model, resumed:
        train(each, x, y, range(30, STEPS), copy.deepcopy(state))
    torch.testing.assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)

    program = tritlab.compile(model, x)
    assert (program.run(x.numpy()).argmax(1) == y.numpy()).mean() > 0.9
    graph = graph_of(program)
    hidden = next(node for node in graph.nodes if node.name == "4" and isinstance(node.op, Layer))
    assert (str(hidden.op.weights.levels), str(graph.types[hidden.inputs[0]].levels)) == (weights, inputs)
    if inputs == "None":
        torch.testing.assert_close(torch.tensor(program.run(x.numpy())), model.eval()(x), atol=1e-4, rtol=1e-4)
    else:
        everywhere(model, x)


def single(weights, method, rate=1.0, steps=10, kind=torch.optim.SGD):
    """Return one quantised filter, and a function that takes a step on a given gradient of its values."""
    layer = filled(nn.Linear(len(weights), 1, bias=False), [weights])
    layer = tritlab.quantize(layer, torch.ones(1, len(weights)), method=method, input_bits=None)
    optimizer = kind(layer.parameters(), rate)
    tritlab.attach(layer, optimizer, steps=steps)

    def step(gradient):
        optimizer.zero_grad()
        layer(torch.as_tensor(gradient, dtype=torch.float32)).backward()
        optimizer.step()

    return layer, step


def values(layer):
    return sum(codes * scale for codes, scale in layer.weight_terms())[0].tolist()


def test_binary_connect_passes_the_gradient_on_and_clips():
    layer, step = single([0.3, -0.2, 0.9], methods.BinaryConnect(steps="unit"))
    assert values(layer) == [1, -1, 1]
    step([0.4, 0.1, -0.5])
    assert (layer.weight[0].tolist(), values(layer)) == (pytest.approx([-0.1, -0.3, 1]), [-1, -1, 1])
    layer, _ = single([0.5] * 4000, methods.BinaryConnect(steps="unit", stochastic=True))
    assert values(layer).count(1) / 4000 == pytest.approx(0.75, abs=0.03)


def test_xnor_scales_by_the_mean_magnitude_as_it_changes():
    layer, step = single([0.3, -0.2, 1.0], "xnor")
    assert values(layer) == pytest.approx([0.5, -0.5, 0.5])
    step([0, 0, -1.5])
    assert values(layer) == pytest.approx([1, -1, 1])


def test_bi_real_has_the_triangular_gradient():
    x = torch.tensor([-1.5, -0.5, 0, 0.25, 1], requires_grad=True)
    codes = methods.BiReal().quantizer("binary", "activation")(x)
    assert codes.tolist() == [-1, -1, 1, 1, 1]
    assert torch.autograd.grad(codes.sum(), x)[0].tolist() == pytest.approx([0, 1, 2, 1.5, 0])


def test_abc_fits_its_bases_by_least_squares_and_compiles_to_a_layer_for_each_pair():
    # The mean is 0 and the deviation √5, so the thresholds are -√5, 0 and √5: three signs that add up to each weight.
    layer, _ = single([-3.0, -1, 1, 3], "abc")
    assert [scale.item() for _, scale in layer.weight_terms()] == pytest.approx([1, 1, 1], abs=1e-4)
    assert values(layer) == pytest.approx([-3, -1, 1, 3], abs=1e-4)
    x = torch.randn(8, 2, 4)
    program = tritlab.compile(tritlab.quantize(network(), x, method=methods.ABC(activation_bases=2)), x)
    assert sum(node.name == "4" and isinstance(node.op, Layer) for node in graph_of(program).nodes) == 6


def test_pact_learns_its_clipping_level_from_the_clipped_inputs_alone():
    quantizer = methods.PACT().quantizer("int2", "activation")
    quantizer._place(torch.tensor(2.0), signed=False)  # a = 6
    x = torch.tensor([-1, 2.9, 3.1, 7, 9], requires_grad=True)
    ((codes, scale),) = quantizer._terms(x)
    assert (codes * scale).tolist() == [0, 2, 4, 6, 6]
    (codes * scale).sum().backward()
    assert (x.grad.tolist(), quantizer.stretch.grad / 6) == ([0, 1, 1, 0, 0], 2)


def test_sawb_comes_close_to_the_best_levels_for_a_gaussian():
    # Max's table of uniform quantisers (1960) spaces four levels by 0.9957 deviations.
    c1, c2 = sawb_coefficients("int2")
    assert c1 - c2 * math.sqrt(2 / math.pi) == pytest.approx(1.5 * 0.9957, rel=0.03)
    layer, _ = single(torch.randn(20_000).tolist(), "pact")
    assert sorted(set(values(layer))) == pytest.approx([-1.49, -0.5, 0.5, 1.49], rel=0.04)


@pytest.mark.parametrize(("levels", "published"), [("ternary", (2.587, 1.693)), ("int2", (3.212, 2.178))])
@pytest.mark.parametrize("mean_magnitude", [1 / math.sqrt(2), math.sqrt(2 / math.pi), math.sqrt(3) / 2])
def test_sawb_agrees_with_the_published_coefficients(levels, published, mean_magnitude):
    # Those of arXiv 1807.06964, on Laplace, Gaussian and uniform weights with a deviation of 1.
    ours, theirs = (c1 - c2 * mean_magnitude for c1, c2 in (sawb_coefficients(levels), published))
    assert ours == pytest.approx(theirs, rel=0.01)


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_pact_runs_on_two_to_four_bits(bits):
    x, levels = torch.randn(16, 2, 4), f"int{bits}"
    everywhere(tritlab.quantize(network(), x, method="pact", weights=levels, activations=levels), x)


def test_inq_freezes_the_largest_and_adamw_does_not_move_them():
    layer, step = single([0.9, -0.1, 0.5, 0.05], "inq", rate=0.01, steps=40, kind=torch.optim.AdamW)
    step([1, 1, 1, 1])
    before = layer.weight[0].clone()
    assert values(layer) == pytest.approx([0.7, before[1].item(), 0.7, before[3].item()])
    step([1, 1, 1, 1])
    assert (layer.weight[0] == before).tolist() == (layer.weight.grad[0] == 0).tolist() == [True, False, True, False]
    with pytest.warns(UserWarning, match="annealing is unfinished|not exact") as caught:
        tritlab.compile(layer, torch.ones(1, 4))
    assert "unfinished" in str(caught[0].message)


def test_admm_pulls_projects_and_keeps_the_residual():
    layer, step = single([0.9, -0.1, 0.5], methods.ADMM(pull=10, rounds=2, end=1), steps=2)
    assert values(layer) == pytest.approx([0.9, -0.1, 0.5])
    step([0, 0, 0])  # halfway, the pull is 1: W moves halfway to G = (0.7, 0, 0.7)
    assert values(layer) == pytest.approx([0.8, -0.05, 0.6])
    assert layer.weight_quantizer.dual[0].tolist() == pytest.approx([0.1, -0.05, -0.1], abs=1e-6)
    step([5, 5, 5])
    assert layer.weight[0].tolist() == pytest.approx([0.7, 0, 0.7])


def test_gxnor_jumps_with_the_probability_of_the_remainder():
    layer, step = single([1.0] * 3000 + [-1.0] * 3000, methods.GXNOR(steps="unit"))
    step([1.2] * 3000 + [0.5] * 3000)  # one level down for sure and 0.2 of another; and a move past the lowest level
    high, low = layer.weight[0].split(3000)
    assert (set(high.tolist()), set(low.tolist())) == ({0, -1}, {-1})
    assert -high.mean().item() == pytest.approx(math.tanh(3 * 0.2), abs=0.03)


def test_msa_flips_the_weights_that_disagree_most_with_the_hamiltonian():
    layer, step = single([1.0, 1, 1, -1, -1], methods.MSA(steps="unit"), rate=100, steps=1000)
    step([10, 6, 4, -8, 50])  # the last agrees with its weight, so the bar is half of 10
    assert layer.weight[0].tolist() == [-1, -1, 1, 1, -1]


@pytest.mark.parametrize(
    ("windows", "shares"),
    [("in-turn", [0, 0.5, 1]), ("same-start", [0, 0.25, 0.5]), ("same-end", [0.5, 0.75, 1]), ("together", [0.5] * 3)],
)
def test_the_placings_of_the_windows_halfway(windows, shares):
    assert [methods.Schedule(end=1, windows=windows)._share(0.5, turn, 3) for turn in range(3)] == pytest.approx(shares)


def test_a_learned_step_gets_the_rounding_error_as_its_gradient():
    layer, step = single([0.8, -0.3, 1.0], methods.STE(steps="learned"), rate=0)
    size = layer.weight_quantizer.step.item()
    step([1, 1, 1])
    assert layer.weight_quantizer.stretch.grad.item() == pytest.approx((size - 0.8) + 0.3 + size)


@pytest.mark.parametrize("way", ["plain", "closure", "scaled", "fused"])
def test_pacts_penalty_is_that_of_the_loss(way):
    x, original = torch.randn(16, 2, 4), network()
    ours, theirs = (tritlab.quantize(original, x, method=methods.PACT(penalty=penalty)) for penalty in (0.1, 0))
    levels = [theirs[i].input_quantizer.step * theirs[i].input_quantizer.grid.high for i in (4, 7)]
    (theirs(x)[0].sum() + 0.1 / 2 * sum(level**2 for level in levels)).backward()
    torch.optim.SGD(theirs.parameters(), 0.01).step()

    optimizer = torch.optim.SGD(ours.parameters(), 0.01, fused=way == "fused")
    scaler = torch.amp.GradScaler("cpu", enabled=way in ("scaled", "fused"))
    tritlab.attach(ours, optimizer, steps=10)
    if way == "closure":
        optimizer.step(closure=lambda: ours(x)[0].sum().backward())
    else:
        scaler.scale(ours(x)[0].sum()).backward()
        scaler.step(optimizer)
    torch.testing.assert_close(*([model[i].input_quantizer.step for i in (4, 7)] for model in (ours, theirs)))
    with pytest.raises(tritlab.Error, match="zero or more"):
        methods.PACT(penalty=-1)


def test_inq_takes_the_papers_ternary_portions():
    portions = 0.2, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 1
    layer, step = single(torch.randn(200).tolist(), methods.INQ(portions=portions, end=1), rate=0.01, steps=36)
    frozen = []
    for _ in range(36):
        step(torch.ones(200))
        frozen.append(layer.weight_quantizer.frozen.mean().item())
    assert sorted(set(frozen)) == pytest.approx(portions)


@pytest.mark.parametrize("network", [tritlab.nets.bi_real, tritlab.nets.group_net])
@pytest.mark.slow
def test_bi_real_can_keep_the_papers_layers_in_float(network):
    x, real = torch.randn(4, 3, 8, 8), ["stem", "*.shortcut", "head"]
    model = tritlab.quantize(network(2, depth=1, input_shape=(3, 8, 8)), x, method="bi-real", keep_float=real)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            assert hasattr(layer, "weight_quantizer") == (".branch." in name)
    with pytest.warns(UserWarning, match="floats are summed in .*shortcut"):
        torch.testing.assert_close(torch.tensor(tritlab.compile(model, x).run(x.numpy())), model.eval()(x))
