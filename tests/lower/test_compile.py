import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tritlab
from support import assert_same_bits
from support.models import Call, everywhere, exact_program, filled, small_cnn
from tritlab.ir import ops
from tritlab.methods import STE
from tritlab.runtime import graph_of


@pytest.fixture
def x():
    return torch.randn(5, 1, 8, 8)


def around(function, x, **parts):
    """Return a quantised model that applies `function` to a convolution's output."""
    model = Call(lambda m, x: function(m, m.conv(x)), conv=nn.Conv2d(1, 4, 3), **parts)
    return tritlab.quantize(nn.Sequential(model), x)


def test_a_plain_network_is_integer_from_its_first_stair_to_its_last_sum(x):
    model = tritlab.quantize(small_cnn(), x)
    before = copy.deepcopy(model.state_dict())
    program = tritlab.compile(model, x[:1], classes=["a", "b", 3])
    expected = [ops.Input, ops.Quantize, ops.Conv, ops.MaxPool, ops.Reshape, ops.Dense, ops.Dense]
    expected += [ops.Constant, ops.Constant, ops.Pointwise]
    assert [type(node.op) for node in graph_of(program).nodes] == expected
    assert (program.input_shape, program.output_shape, program.classes) == ((1, 8, 8), (3,), ["a", "b", "3"])
    assert model.training
    torch.testing.assert_close(model.state_dict(), before)


def in_place_through_a_view(m, y):
    flat = y.view(len(y), -1)
    y.relu_()
    return flat


@pytest.mark.parametrize(
    "function",
    [
        lambda m, y: y,
        lambda m, y: y.view(y.size(0), -1),
        lambda m, y: torch.flatten(functional.max_pool2d(functional.relu(y), 2), 1),
        lambda m, y: y.reshape(-1, 8, 2, 9).clamp(max=0.3),
        lambda m, y: (2 - y / 0.3 * 0.7 + 0.1).clamp_min(1.9),
        lambda m, y: y - y.relu() + y * torch.arange(4.0).view(4, 1, 1),
        lambda m, y: y + y,
        lambda m, y: functional.dropout(y, 0.5, m.training),
        in_place_through_a_view,
    ],
)
def test_functional_calls_keep_their_bits(x, function):
    everywhere(around(function, x), x)


def test_a_layer_that_is_called_twice_and_a_wrapped_model(x):
    model = around(lambda m, y: m.again(functional.max_pool2d(m.again(y), 2)), x, again=nn.Conv2d(4, 4, 2))
    assert_same_bits(tritlab.compile(nn.DataParallel(model), x).run(x), everywhere(model, x))


@pytest.mark.parametrize(
    "options", [{"keep_float": ["8"]}, {"activations": "float"}, {"overrides": {"8": {"weights": "float"}}}]
)
def test_float_layers_are_named_and_agree_across_backends(x, options):
    model = tritlab.quantize(small_cnn(), x, **options).eval()
    with pytest.warns(UserWarning, match="not exact: floats are summed in .*8,"):
        program = tritlab.compile(model, x)
    assert not program.exact
    np.testing.assert_allclose(program.run(x), model(x).detach(), atol=1e-5)
    for backend in tritlab.backends():
        assert_same_bits(program.run(x, backend=backend), program.run(x))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.BatchNorm2d(4, track_running_stats=False), "track_running_stats=False"),
        (Call(lambda m, y: y.flip(0)), "across the batch axis"),
        (Call(lambda m, y: y - y.mean(0, keepdim=True)), r"0.part \(mean\): it changes the batch axis"),
        (Call(lambda m, y: y.softmax(0)), "across the batch axis"),
        (Call(lambda m, y: y * torch.arange(5.0).view(5, 1, 1, 1)), "differs from one input of the batch to the next"),
        (nn.MaxPool2d(2, return_indices=True), "does not give this result"),
        (Call(lambda m, y: y.sin()), r"cannot compile 0.part \(sin\): the runtime has no such operation"),
        (Call(lambda m, y: m.a(y[:, 0])[0], a=nn.GRU(6, 2)), "the batch axis"),  # which it takes for the steps
        (Call(lambda m, y: functional.scaled_dot_product_attention(*[y[:, 0, 0]] * 3)), "the batch axis"),
        (Call(lambda m, y: y.topk(2).values), "apply it to the outputs"),
        (Call(lambda m, y: y[y > 0]), "depends on the input's values"),
        (Call(lambda m, y: (y, torch.ones(5))), "does not depend on its input"),
        (Call(lambda m, y: y.view(-1, 36)), "changes the batch axis"),
        (Call(lambda m, y: y + torch.rand(1)), "random"),
        (Call(lambda m, y: y.double()), "torch.float64"),
        (Call(lambda m, y: functional.dropout(y, 0.5)), "training=self.training"),
        (Call(lambda m, y: y if y.sum() > 0 else -y), "cannot branch on a tensor's values"),
    ],
)
def test_what_cannot_be_lowered_is_refused_by_name(x, module, message):
    model = around(lambda m, y: m.part(y), x, part=module)
    with pytest.raises(tritlab.Error, match=message):
        tritlab.compile(model, x)


def test_one_error_lists_every_blocker_with_its_path(x):
    parts = {
        "a": Call(lambda m, y: y.sin()),
        "b": Call(lambda m, y: y.cos().relu().cumprod(2)),
    }
    parts |= {"c": nn.Sequential(nn.Conv2d(4, 4, 1), Call(lambda m, y: y.sin()), nn.MaxPool3d(1))}
    with pytest.raises(tritlab.Error) as error:
        tritlab.compile(around(lambda m, y: m.c(m.b(m.a(y))), x, **parts), x)
    causes = [line.partition(":")[0] for line in str(error.value).splitlines()[1:]]
    assert causes == ["- 0.a, 0.c.1 (sin)", "- 0.b (cos)", "- 0.b (cumprod)", "- 0.c.2 (MaxPool3d)"]


@pytest.mark.parametrize("fan_in", [600, 30_878, 70_001])
def test_int8_sums_are_exact_at_any_fan_in(fan_in):
    # The largest total, 255 * 127 * 70,001, is past int32. The last weight makes every total odd.
    x = torch.full((2, fan_in), 255.0)
    layer = filled(nn.Linear(fan_in, 2, bias=False), torch.tensor([[127.0], [-127.0]]).expand(2, fan_in))
    layer.weight.data[:, -1] = 1 + fan_in % 2
    model = tritlab.quantize(layer, x, weights="int8", method=STE(steps="unit"))
    np.testing.assert_allclose(everywhere(model, x)[0], 255 * layer.weight.double().sum(1).detach(), rtol=2**-23)


def test_grouped_sums_past_int32_are_taken_in_parts():
    x = torch.randint(200, 256, (2, 8000, 3, 3)).float()
    model = tritlab.quantize(filled(nn.Conv2d(8000, 4, 3, groups=2), 1.0), x, weights="int8")
    np.testing.assert_allclose(everywhere(model, x)[:, 0, 0, 0], x[:, :4000].sum((1, 2, 3)), rtol=1e-3)


def test_a_function_that_quantize_did_not_see_is_not_called_exact(x):
    model = nn.Sequential(tritlab.quantize(small_cnn(), x), nn.Softmax(1)).eval()
    with pytest.warns(UserWarning, match="not exact: 1 calls torch's own functions"):
        program = tritlab.compile(model, x)
    assert not program.exact
    np.testing.assert_allclose(program.run(x), model(x).detach(), atol=1e-6)


def test_zero_padding_and_silu_fold_into_the_layers(x):
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 1), nn.SiLU(), nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 2, 3)
    )
    program = exact_program(tritlab.quantize(model, x, overrides={"4": {"signed": False}}), x)
    kinds = [type(node.op) for node in graph_of(program).nodes]
    assert kinds[:5] == [ops.Input, ops.Quantize, ops.Conv, ops.Conv, ops.Conv]


def test_a_function_whose_levels_fall_and_rise_is_not_folded(x):
    model = nn.Sequential(filled(nn.Conv2d(1, 1, 1), 2.0), nn.SiLU(), nn.Conv2d(1, 1, 1))
    model = tritlab.quantize(model, x, overrides={"2": {"signed": True, "step": 0.2}})
    assert len(np.unique(everywhere(model, x))) == 3
    assert sum(isinstance(node.op, ops.Quantize) for node in graph_of(tritlab.compile(model, x)).nodes) == 2


def test_unfinished_annealing_gets_a_warning(x):
    model = tritlab.quantize(small_cnn(), x, method="ana")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    tritlab.attach(model, optimizer, steps=10)
    for _ in range(4):
        optimizer.step()
    with pytest.warns(UserWarning, match="annealing is unfinished in 8:"):
        tritlab.compile(model, x)


def test_mistakes_are_named(x):
    model = tritlab.quantize(small_cnn(), x)
    with pytest.raises(tritlab.Error, match="no quantized layer"):
        tritlab.compile(small_cnn(), x)
    with pytest.raises(tritlab.Error, match="2 class names"):
        tritlab.compile(model, x, classes=["cat", "dog"])
    with pytest.raises(tritlab.Error, match=r"model.float\(\)"):
        tritlab.compile(copy.deepcopy(model).half(), x)
    model[5].weight.data[0, 0] = torch.nan
    with pytest.raises(tritlab.Error, match=r"5\.weight: it holds NaN"):
        tritlab.compile(model, x)


@pytest.mark.slow
def test_the_thesis_vgg_takes_under_1_7_bits_a_weight(tmp_path):
    x = torch.randn(2, 3, 32, 32)
    model = tritlab.quantize(tritlab.nets.vgg(), x)
    tritlab.compile(model, x).save(tmp_path / "vgg.trit")
    graph = graph_of(tritlab.load(tmp_path / "vgg.trit"))
    assert graph.weight_count == 14_022_016
    assert sum(map(graph.macs, range(1, len(graph.types)))) == 616_966_144
    assert (tmp_path / "vgg.trit").stat().st_size * 8 / graph.weight_count <= 1.7
