import copy
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional

import tritlab
from support.models import Call, filled, small_cnn, unit
from tritlab.methods import ANA
from tritlab.quant.copying import copy_model
from tritlab.quant.layers import QuantLayer
from tritlab.quant.steps import input_step, weight_steps


@pytest.fixture
def x():
    return torch.randn(16, 1, 8, 8)


def test_the_float_model_is_untouched_and_its_checkpoint_still_applies(x):
    model = small_cnn()
    model[6].eval()
    before = copy.deepcopy(model.state_dict())
    quantised = tritlab.quantize(model, x)
    assert type(model[0]) is nn.Conv2d
    for key, value in before.items():
        assert torch.equal(model.state_dict()[key], value)
        assert torch.equal(quantised.state_dict()[key], value), key
    assert [m.training for m in quantised] == [m.training for m in model]


def test_inputs_get_their_levels_from_what_lies_upstream(x):
    model = tritlab.quantize(small_cnn(), x)
    assert [model[i].input_quantizer.grid[:2] for i in (0, 5, 8)] == [(-127, 127), (0, 2), (-1, 1)]
    assert all(set(model[i].weight_codes().unique().tolist()) == {-1, 0, 1} for i in (0, 5, 8))


def test_every_branch_that_sees_the_data_gets_its_bits():
    parts = {"a": nn.Linear(4, 4), "b": nn.Linear(4, 4), "c": nn.Linear(4, 2)}
    model = tritlab.quantize(Call(lambda m, x: m.c(m.a(x) + m.b(x * 2) + x), **parts), torch.randn(9, 4), input_bits=6)
    assert [layer.input_quantizer.levels for layer in (model.a, model.b, model.c)] == ["int6", "int6", "ternary"]


def test_keep_float_and_overrides_take_patterns(x):
    overrides = {"features.3": {"weights": "binary"}, "head": {"activations": "int4", "signed": False, "step": 0.25}}
    model = tritlab.quantize(tritlab.nets.cnn(4, input_shape=(1, 8, 8)), x, keep_float=["*.0"], overrides=overrides)
    assert type(model.features[0]) is nn.Conv2d
    assert "left in float: named in keep_float" in str(model)
    assert model.features[3].weight_quantizer.levels == "binary"
    assert model.features[3].input_quantizer.levels == "ternary"
    assert (model.head[4].input_quantizer.grid, model.head[4].input_quantizer.step) == ((0, 15, 1), 0.25)


def test_steps_have_the_least_squared_error():
    # For a unit normal, the best three levels are 0 and ±1.224 (Max, 1960), and the best two ±sqrt(2 / pi).
    values = torch.randn(200_000)
    assert input_step(values, "ternary", None, None) == (pytest.approx(1.224, abs=0.02), True)
    assert input_step(values, "binary", None, None) == (pytest.approx(0.798, abs=0.02), True)
    scales = torch.tensor([[1e-3], [1.0], [50.0]])
    torch.testing.assert_close(weight_steps(values[:1000] * scales, "ternary"), 1.224 * scales, rtol=0.1, atol=0)


def test_raw_pixels_pass_the_first_stair_unchanged():
    pixels = torch.randint(201, (32, 50)).float()
    quantizer = tritlab.quantize(nn.Linear(50, 2), pixels).input_quantizer
    assert torch.equal(quantizer(pixels) * quantizer.step, pixels)


def test_the_thesis_settings(x):
    model = tritlab.quantize(small_cnn(), x, method=ANA(steps="unit", init="thresholds"))
    assert (model[5].weight_quantizer.step == 1).all()
    assert (model[5].input_quantizer.step, model[5].input_quantizer.grid) == (1, (-1, 1, 1))
    assert ((model[5].weight.abs() - 0.5).abs() <= 96**-0.5).all()
    assert 0.4 < (model[5].weight > 0).float().mean() < 0.6


def test_sums_are_exact_under_autocast():
    model = tritlab.quantize(filled(nn.Linear(257, 1, bias=False), 1.0), torch.ones(2, 257), **unit("ternary")).eval()
    with torch.autocast("cpu", torch.bfloat16):
        assert model(torch.ones(1, 257)).item() == 257


def test_sums_are_integers_without_mkldnn():
    x = torch.randn(16, 32, 12, 12)
    model = tritlab.quantize(
        filled(nn.Conv2d(32, 8, 3, bias=False), torch.randn(8, 32, 3, 3)), x, **unit("ternary")
    ).eval()
    with torch.no_grad():
        with torch.backends.mkldnn.flags(enabled=False):
            sums = model(x)
        assert torch.equal(sums, sums.round())
        assert torch.equal(sums, model(x))


@pytest.mark.parametrize("training", [False, True])
def test_codes_that_cancel_give_exactly_zero(training):
    layer = filled(nn.Linear(600, 1, bias=False), torch.tensor([0.0371] * 300 + [-0.0371] * 300))
    x = torch.full((2, 600), 0.713)
    assert (tritlab.quantize(layer, x).train(training)(x) == 0).all()


def test_no_surrogate_leaks_into_the_codes(x):
    codes = tritlab.quantize(small_cnn(), x)[5].weight_codes()
    assert codes.requires_grad
    assert torch.equal(codes, codes.round())


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_no_layer_is_dead_whatever_the_units(scale):
    x = torch.randn(32, 8) * scale
    model = nn.Sequential(*(filled(nn.Linear(8, 8, bias=False), torch.randn(8, 8) * scale) for _ in range(2)))
    assert (
        functional.cosine_similarity(
            tritlab.quantize(model, x)(x).flatten() / scale**3, model(x).flatten() / scale**3, 0
        )
        > 0.5
    )


@pytest.mark.parametrize("levels", ["ternary", "binary"])
def test_a_filter_of_zeros_gives_its_bias_and_can_learn(levels):
    layer = nn.Linear(6, 3)
    layer.weight.data[1] = 0
    x = torch.randn(8, 6)
    model = tritlab.quantize(layer, x, weights=levels)
    y = model(x)
    y.sum().backward()
    assert (y[:, 1] == layer.bias[1]).all()
    assert model.weight.grad.isfinite().all()
    assert model.weight.grad[1].any()


def test_an_input_of_zeros_gives_the_bias():
    x = torch.zeros(4, 6, requires_grad=True)
    model = tritlab.quantize(nn.Linear(6, 3), x)
    model(x).sum().backward()
    assert (model(x) == model.bias).all()
    assert x.grad.isfinite().all()
    assert model.weight.grad.isfinite().all()


@pytest.mark.parametrize("example_size", [1, 64])
@pytest.mark.slow
def test_a_fresh_deep_network_is_calibrated_on_live_statistics_and_learns(example_size):
    x = torch.randn(256, 16)
    y = (x[:, 0] > 0).long()
    blocks = [m for i in range(8) for m in (nn.Linear(48 if i else 16, 48), nn.BatchNorm1d(48), nn.ReLU())]
    model = tritlab.quantize(nn.Sequential(*blocks, nn.Linear(48, 2)), x[:example_size])
    assert all(0.3 < layer.input_quantizer.step < 2 for layer in model[3::3])
    assert all(norm.num_batches_tracked == 0 and not norm.running_mean.any() for norm in model[1::3])
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    tritlab.attach(model, optimizer, steps=100)
    for _ in range(100):
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    assert (model.eval()(x).argmax(1) == y).float().mean() > 0.9


@pytest.mark.parametrize(
    "drop",
    [lambda m, x: m.dropout(x), lambda m, x: functional.dropout(x, 0.5, m.training).view(-1, 40)],
    ids=["module", "functional"],
)
def test_dropout_does_not_change_the_code_of_a_kept_value(drop):
    parts = {"a": nn.Linear(8, 40), "dropout": nn.Dropout(0.5), "b": nn.Linear(40, 2), "c": nn.Linear(40, 2)}
    x = torch.randn(64, 8)
    model = tritlab.quantize(Call(lambda m, x: m.b(drop(m, h := m.a(x).relu())) + m.c(h), **parts), x)
    seen = []
    model.b.input_quantizer.register_forward_hook(lambda _, args, codes: seen.append((args[0], codes)))
    model.train()(x)
    assert torch.equal(model.eval()(x), model(x))
    (dropped, in_training), (_, in_eval) = seen[:2]
    assert torch.equal(in_training[dropped != 0], in_eval[dropped != 0])
    assert (model.b.dropout_gain, model.c.dropout_gain) == (2, 1)


def test_columns_of_unlike_size_get_a_warning():
    with pytest.warns(UserWarning, match="column 0, 1 constant"):
        tritlab.quantize(nn.Linear(3, 2), torch.rand(50, 3) * torch.tensor([0.001, 1, 1000]))


def test_a_relu_used_twice_feeds_two_steps():
    parts = {"relu": nn.ReLU(), "a": filled(nn.Linear(4, 4), torch.eye(4) * 100), "b": nn.Linear(4, 4)}
    model = Call(lambda m, x: m.b(m.relu(m.a(m.relu(x)))), **parts)
    model = tritlab.quantize(model, torch.rand(200, 4), overrides={"a": {"activations": "ternary"}})
    assert model.b.input_quantizer.step / model.a.input_quantizer.step == pytest.approx(100, rel=0.3)


@pytest.mark.parametrize(
    ("inner", "call"),
    [
        (nn.Linear(8, 8), lambda m, x: m(x) * m.weight.mean()),
        (nn.Linear(8, 8), lambda m, x: m(x) @ m.weight.T),
        (nn.Linear(8, 8), lambda m, x: x),
    ],
)
def test_a_layer_whose_weight_is_read_directly_is_left_whole_and_reported(inner, call):
    model = Call(lambda m, x: m.head(call(m.inner, x)), inner=inner, head=nn.Linear(8, 2))
    with pytest.warns(UserWarning, match="left in float: inner"):
        model = tritlab.quantize(model, torch.randn(3, 5, 8))
    assert [name for name, module in model.named_modules() if isinstance(module, QuantLayer)] == ["head"]


def test_ordinary_module_habits(x):
    model = tritlab.quantize(small_cnn(), x, keep_float=["8"]).eval()
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)), copy.deepcopy(model).double().float():
        assert torch.equal(twin(x), model(x))
    assert torch.equal(model(x), copy.deepcopy(model).to(memory_format=torch.channels_last)(x))
    assert copy.deepcopy(model).bfloat16()(x.bfloat16()).dtype == torch.bfloat16
    assert copy.deepcopy(model).to("meta").train()(x.to("meta")).shape == (16, 3)


def test_lazy_and_wrapped_models_are_quantised(x):
    model = tritlab.quantize(nn.DataParallel(nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(2))), x)
    assert [isinstance(module, QuantLayer) for module in model] == [True, False, True]


def test_a_model_that_cannot_be_copied_is_refused(x):
    model = small_cnn()
    model.last_output = model(x)  # part of a graph, as torch's own pruning leaves a weight
    tritlab.quantize(model, x)
    model.lock = threading.Lock()
    with pytest.raises(tritlab.Error, match="deepcopy refuses"):
        tritlab.quantize(model, x)


def test_shared_weights_stay_shared():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    model = tritlab.quantize(model, torch.randn(8, 4))
    assert model[1].weight is model[0].weight
    assert torch.equal(model[0].weight_codes(), model[1].weight_codes())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "anna"}, "Did you mean 'ana'"),
        ({"weights": "trinary"}, "unknown levels 'trinary'"),
        ({"input_bits": 16}, "2 to 8"),
        ({"keep_float": ["stem"]}, "unknown module in keep_float"),
        ({"keep_float": ["2"]}, "holds no Conv1d"),
        ({"keep_float": ["*"]}, "reaches no"),
        ({"overrides": {"5": {"weight": "binary"}}}, "Did you mean 'weights'"),
        ({"overrides": {"5": "binary"}}, "is a mapping"),
        ({"overrides": {"5": {"step": 0}}}, "above zero"),
        ({"overrides": {"5": {"step": 1e6}}}, "every input of 5 rounds to 0"),
        ({"method": ANA(steps="unit")}, "every weight of 0 rounds to 0"),
        ({"example": torch.ones(4, 3, 8, 8)}, r"does not run on an example of shape \(4, 3, 8, 8\)"),
        ({"example": torch.full((4, 1, 8, 8), torch.nan)}, "NaN"),
        ({"example": [1, 2]}, "tensor or array"),
        ({"model": "vgg"}, "torch.nn.Module"),
    ],
)
def test_mistakes_are_named(x, arguments, message):
    with pytest.raises(tritlab.Error, match=message):
        tritlab.quantize(**{"model": small_cnn(), "example": x, **arguments})


def test_quantising_twice_is_refused(x):
    with pytest.raises(tritlab.Error, match="quantized already"):
        tritlab.quantize(tritlab.quantize(small_cnn(), x), x)


def test_printing_tells_what_was_quantised_what_was_not_and_why():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.Conv3d(2, 2, 1), nn.Conv2d(2, 2, 1))
    lines = str(tritlab.quantize(model, torch.randn(2, 1, 3, 3), keep_float=["2"])).splitlines()
    assert "(weight_quantizer): Quantizer(ternary, -1 to 1)" in lines[3]
    assert lines[-3].endswith(
        "left in float: it is no Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Linear or Embedding)"
    )
    assert lines[-2].endswith("left in float: named in keep_float)")


@pytest.mark.parametrize("options", [{"padding": 1, "stride": 2}, {"groups": 2, "dilation": 2}, {"padding": "same"}])
def test_training_has_the_gradients_of_the_plain_formula(options):
    x = torch.randn(3, 4, 7, 7, requires_grad=True)
    layer = tritlab.quantize(nn.Conv2d(4, 6, 3, **options), x.detach())
    inputs, weights = layer.input_quantizer, layer.weight_quantizer
    plain = layer._conv_forward(inputs(x) * inputs.step, weights(layer.weight) * weights.step, layer.bias)
    results = []
    for y in layer(x), plain:
        first = torch.autograd.grad(y.square().mean(), (x, layer.weight), create_graph=True)
        results.append((y, first, torch.autograd.grad(first[1].square().sum(), layer.weight)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_copy_out_of_a_wrapper_keeps_what_it_is_to_share():
    layer = nn.Linear(2, 2)
    made = copy_model(nn.DataParallel(layer), shared=[layer.weight])
    assert made.weight is layer.weight
    assert made.bias is not layer.bias
