import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import prune
from torch.utils.flop_counter import FlopCounterMode

import tritlab
from support.models import Call
from tritlab import analyze, nets
from tritlab.analysis import Cost, register, sources


def by_torch(model, x):
    """torch's counter misses its fused CPU kernels, so those are turned off."""
    fused = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            copy.deepcopy(model).eval()(x.clone().requires_grad_(x.is_floating_point()))
    finally:
        torch.backends.mkldnn.enabled = fused
    return counter.get_total_flops() // 2 // len(x)


def test_the_command_line_knows_every_network():
    assert set(sources.NETWORKS) == set(nets.__all__) - {"Normalize"}


@pytest.mark.parametrize("name", sources.NETWORKS)
def test_every_network_counts_as_by_torch(name):
    shape = (3, 67, 67) if name == "alexnet" else (3, 16, 16)
    model, x = getattr(nets, name)(4, input_shape=shape, classes=5), torch.rand(2, *shape)
    report = analyze(model, x)
    assert report.macs == by_torch(model, x)
    assert report.parameters == sum(parameter.numel() for parameter in model.parameters())
    assert report.uncounted == []


def test_the_figures_that_peers_got_wrong():
    assert analyze(nn.ConvTranspose2d(3, 1, 2, 2), torch.rand(1, 3, 2, 2)).macs == 48
    assert analyze(nets.resnet18(), torch.rand(1, 3, 224, 224)).macs == 1_814_073_344


def twice():
    layer = nn.Linear(6, 6)
    return nn.Sequential(layer, nn.ReLU(), layer)


AWKWARD = {
    "grouped, strided and dilated": (lambda: nn.Conv2d(6, 4, (3, 2), (2, 1), 1, 2, groups=2), (6, 9, 9)),
    "same padding of an even kernel": (lambda: nn.Conv1d(3, 5, 4, padding="same"), (3, 11)),
    "reflected padding": (lambda: nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"), (2, 5, 5)),
    "three dimensions": (lambda: nn.Sequential(nn.Conv3d(2, 3, 2), nn.MaxPool3d(2), nn.AvgPool3d(1)), (2, 5, 5, 5)),
    "transposed in groups": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2), (4, 5, 5)),
    "transposed in one dimension": (lambda: nn.ConvTranspose1d(4, 2, 5, 3), (4, 7)),
    "linear on a sequence": (lambda: nn.Linear(6, 3), (4, 5, 6)),
    "one layer used twice": (twice, (6,)),
    "functional": (lambda: Call(lambda m, x: functional.linear(x, m.a.weight.T), a=nn.Linear(3, 6)), (6,)),
    "einsum": (lambda: Call(lambda m, x: torch.einsum("bij,bkj->bik", x, x)), (4, 6)),
    "LSTM": (lambda: nn.LSTM(5, 7, 2, batch_first=True, bidirectional=True), (4, 5)),
    "GRU": (lambda: nn.GRU(5, 7, batch_first=True), (4, 5)),
    "attention": (lambda: Call(lambda m, x: m.a(x, x, x), a=nn.MultiheadAttention(8, 2, batch_first=True)), (5, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu"), (5, 8)),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)), (6,)),
    "lazy": (lambda: nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(2)), (2, 5, 5)),
    "norms": (lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.RMSNorm(6), nn.Linear(6, 2)), (4, 6)),
    "no batch of one": (lambda: nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3, track_running_stats=False)), (6,)),
    "upsampling": (lambda: nn.Sequential(nn.Upsample(7, mode="bilinear"), nn.Conv2d(2, 2, 1), nn.PReLU()), (2, 3, 3)),
    "scripted": (lambda: torch.jit.trace(nn.Conv2d(2, 3, 3), torch.rand(1, 2, 5, 5)), (2, 5, 5)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Using padding", "ignore:The .grad attribute")
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_layers_count_as_by_torch(case):
    build, shape = AWKWARD[case]
    model, x = build(), torch.rand(3, *shape)
    report = analyze(model, x)
    assert report.macs == by_torch(model, x) > 0
    assert report.uncounted == []


@pytest.mark.parametrize(
    "name",
    "ReLU6 Hardtanh LeakyReLU ELU SELU CELU GELU SiLU Mish Hardswish Hardsigmoid Sigmoid Tanh Softplus".split(),  # noqa: SIM905
)
def test_each_activation_is_some_work(name):
    report = analyze(getattr(nn, name)(), torch.rand(1, 10))
    assert report.layers[0].operations >= 10
    assert (report.steps, report.uncounted) == (1, [])


def test_products_that_torch_takes_as_zero_are_counted():
    x = torch.rand(1, 6)
    assert analyze(Call(lambda m, x: x @ m.a.bias, a=nn.Linear(1, 6)), x).macs == 6
    assert analyze(Call(lambda m, x: m.a(x, x), a=nn.Bilinear(6, 6, 2)), x).macs == 2 * (36 + 6)


@pytest.mark.parametrize(("fan_in", "steps"), [(1, 1), (2, 2), (8, 4), (9, 5), (1024, 11)])
def test_a_dot_product_takes_one_step_and_a_tree(fan_in, steps):
    assert analyze(nn.Linear(fan_in, 3, bias=False), torch.rand(1, fan_in)).steps == steps
    # The thesis' layer: two more for the bias and the activation, however many units there are.
    assert analyze(nn.Sequential(nn.Linear(fan_in, 50), nn.Tanh()), torch.rand(1, fan_in)).steps == steps + 2


def test_branches_run_side_by_side_and_a_shortcut_stays_alive():
    layers = {name: nn.Linear(*sizes, bias=False) for name, sizes in {"a": (8, 32), "b": (32, 8), "c": (8, 8)}.items()}
    report = analyze(Call(lambda m, x: m.b(m.a(x).relu()) + m.c(x), **layers), torch.rand(5, 8))
    assert report.steps == 4 + 1 + 6 + 1
    live = {layer.name: layer.live_bytes // 4 for layer in report.layers}
    # The ReLU writes over its input, and x waits for c.
    assert live == {"a": 8 + 32, "Call": 8 + 32, "b": 8 + 32 + 8, "c": 8 + 8 + 8}


def test_a_model_pruned_by_torch_is_counted_though_it_cannot_be_copied():
    layer = prune.l1_unstructured(nn.Linear(8, 2), "weight", 0.5)
    report = analyze(layer, torch.rand(1, 8))
    assert (report.macs, report.parameters) == (16, 18)
    assert not layer.weight.is_leaf


def test_a_model_that_does_nothing_still_holds_its_input():
    assert [layer.live_bytes for layer in analyze(nn.Flatten(), torch.rand(3, 2, 4)).layers] == [32]


def test_shared_and_idle_weights_count_once():
    model = Call(lambda m, x: m.b(m.a(x)), a=nn.Linear(4, 4), b=nn.Linear(4, 4), idle=nn.Linear(4, 1))
    model.b.weight = model.a.weight
    layers = analyze(model, torch.rand(1, 4)).layers
    assert {layer.name: (layer.parameters, layer.macs) for layer in layers} == {
        "a": (20, 16),
        "b": (4, 16),
        "idle": (5, 0),
    }


@pytest.mark.parametrize(
    ("function", "operation"),
    [
        (lambda x: torch.fft.rfft(x).abs(), "aten._fft_r2c"),
        (lambda x: x.sort().values, "aten.sort"),
        (lambda x: torch.from_numpy(np.tanh(x.numpy())), "work outside torch, on its numbers"),
    ],
)
def test_what_cannot_be_counted_is_listed(function, operation):
    model = nn.Sequential(Call(lambda m, x: function(x)), nn.ReLU())
    report = analyze(model, torch.rand(1, 8), target="cortex-m4", max_latency="1s", max_flash="1KB")
    assert report.uncounted == [("0", operation)]
    assert report.layers[1].comparisons > 0
    assert "at least" in repr(report)
    assert f"not counted in 0: {operation}" in str(report)
    assert list(map(str, report.over_budget)) == ["latency cannot be shown to be within 1.00 s: 0 could not be counted"]


def test_a_branch_on_the_input_is_seen():
    def flows(function):
        return [layer.branching for layer in analyze(Call(lambda m, x: function(x)), torch.rand(1, 4)).layers]

    assert flows(lambda x: x * 2 if x.sum() > 0 else x) == [True]
    assert flows(lambda x: x[x > 0.5]) == [True]
    assert flows(lambda x: torch.where(x > 0.5, x, 0)[:, torch.tensor([1, 0])]) == [False]


def test_indices_and_several_arguments():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(100, 4), nn.Linear(4, 2)

        def forward(self, ids, gain):
            return self.head(self.words(ids) * gain[..., None])

    ids, gain = torch.randint(100, (3, 5)), np.ones((3, 5))
    for example in (ids, gain), {"gain": gain, "ids": ids}:
        report = analyze(Pair(), example)
        assert (report.macs, report.parameters, report.uncounted) == (5 * 8, 410, [])
    assert analyze(nn.EmbeddingBag(100, 4), ids).layers[0].other_operations == 5 * 4


def test_a_quantised_model_and_its_program_agree(quantised, program, example):
    module, compiled = analyze(quantised, example), analyze(program)
    assert module.macs == compiled.macs == by_torch(quantised, torch.from_numpy(example))
    for report in module, compiled:
        products = [layer for layer in report.layers if layer.macs]
        assert [(layer.weight_bits, layer.input_bits) for layer in products] == [(2, 8)] + [(2, 2)] * 5
        assert [layer.arithmetic for layer in products] == ["int8"] + ["ternary"] * 5
        assert products[1].bit_operations == 4 * 8 * 8 * 9 * 64
        assert 8 * products[4].weight_bytes / (64 * 64) < 3
    # What ships is the program, so the two are judged alike on a device.
    one, other = (analyze(each, example, target="cortex-m4").to_dict()["models"][0] for each in (quantised, program))
    assert one["architectural"]["estimated"] == other["architectural"]["estimated"]
    assert one["architectural"]["measured"]["engine"] == "tritlab"


def test_each_pair_of_terms_is_a_sum():
    x = torch.randn(8, 16)
    model = tritlab.quantize(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 4)), x, method=tritlab.methods.ABC())
    assert analyze(model, x).macs == by_torch(model, x) > 2 * (256 + 64)


class Activated(nn.Conv2d):
    """Like timm's: it standardises its weight, pads by itself, and has an activation."""

    def forward(self, x):
        weight = self.weight / self.weight.std()
        return functional.conv2d(functional.pad(x, [1, -1, 1, -1]), weight, self.bias, 2).relu()


QUANTISED = {
    "transposed in groups": AWKWARD["transposed in groups"],
    "transposed in one dimension": AWKWARD["transposed in one dimension"],
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(60, 30)), (60,)),
    "a subclass": (lambda: Activated(8, 8, 3), (8, 6, 6)),
    "functions of tritlab's own": (
        lambda: nn.Sequential(nn.Linear(60, 8), nn.SiLU(), nn.LayerNorm(8), nn.Softmax(1)),
        (60,),
    ),
}


@pytest.mark.parametrize("case", QUANTISED)
def test_a_quantised_layer_does_the_work_of_its_float_form(case):
    build, shape = QUANTISED[case]
    model, x = nn.Sequential(build()), torch.randn(3, *shape)
    before, after = analyze(model, x), analyze(tritlab.quantize(model, x, weights="ternary"), x)
    assert (after.macs, after.parameters, after.uncounted) == (before.macs, before.parameters, [])
    assert [layer.name for layer in after.layers] == [layer.name for layer in before.layers]
    assert after.layers[0].comparisons == before.layers[0].comparisons + 8 * x[0].numel()
    assert after.steps == before.steps + 8 + 1  # the input's quantizer, and the scale
    assert after.layers[0].weight_bits == 2
    assert after.layers[0].weight_bytes < before.layers[0].weight_bytes / 3


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(100, 20), nn.Linear(20, 2)

    def forward(self, ids, gain):
        hidden = self.words(ids) * gain[..., None]
        return {"tags": self.head(hidden).softmax(-1), "hidden": hidden}


def test_a_quantised_embedding_and_its_program_agree():
    example = {"ids": torch.randint(100, (3, 5)), "gain": torch.rand(3, 5)}
    model = tritlab.quantize(Tagger(), example, weights="ternary")
    program = tritlab.compile(model, example)
    reports = analyze(model, example), analyze(program), analyze(program, example)
    for report in reports:
        words = report.layers[0]
        assert (report.macs, report.uncounted) == (5 * 40, [])
        assert (words.name, words.macs, words.weight_bits) == ("words", 0, 2)
        assert words.weight_bytes == 2000 // 5 + 4 * 100
        assert report.to_dict()["models"][0]["architectural"]["measured"]["engine"] == "tritlab"
    with pytest.raises(tritlab.Error, match="program of one input, and this one has 2"):
        analyze(program, example, data=(np.zeros((4, 5), int), np.zeros(4, int)))


def test_a_quantised_model_that_does_not_compile_is_still_judged():
    x = torch.randn(4, 8)
    model = tritlab.quantize(nn.Sequential(nn.Linear(8, 8), Call(lambda m, x: x.sort().values), nn.Linear(8, 2)), x)
    found = analyze(model, x, target="cortex-a72").to_dict()["models"][0]
    assert "sort" in found["notes"][0]
    assert found["architectural"]["measured"]["engine"] == "PyTorch"


def test_a_users_counter_serves_inside_a_module():
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.fft.fft(x).abs()

    @register(Spectrum)
    def _(module, x):
        return [Cost(macs=2 * x.numel() * 3, steps=6)]

    report = analyze(nn.Sequential(Spectrum(), nn.Linear(8, 2, bias=False)), torch.rand(4, 8))
    assert [(layer.name, layer.macs) for layer in report.layers] == [("0", 48), ("1", 16)]
    assert (report.steps, report.uncounted) == (10, [])


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.body(x) + torch.rand_like(x)


def test_analysing_changes_nothing():
    model, x = Restless(), torch.randn(6, 4)
    model.body[3].eval()
    before = copy.deepcopy(model.state_dict()), x.clone(), torch.get_rng_state(), torch.get_num_threads()
    analyze(model, x, data=(x, np.arange(6) % 4), target="cortex-m4").to_dict()
    torch.testing.assert_close(
        (model.state_dict(), x, torch.get_rng_state(), torch.get_num_threads()), before, rtol=0, atol=0
    )
    assert [module.training for module in model.body] == [True, True, True, False]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("model", "example", "message"),
    [
        (nn.Linear(4, 2), None, "needs an example"),
        (nn.Linear(4, 2), torch.rand(3, 5), r"does not run on an example of shape \(3, 5\)"),
        (nn.Linear(4, 2), torch.rand(4), "must be a batch"),
        (nn.Linear(4, 2), (), "must be a batch"),
        (nn.Linear(4, 2, device="meta"), torch.rand(1, 4), "meta device"),
        ("model.trit", None, "cannot analyse a str"),
    ],
)
def test_a_mistake_is_named(model, example, message):
    with pytest.raises(tritlab.Error, match=message):
        analyze(model, example)
