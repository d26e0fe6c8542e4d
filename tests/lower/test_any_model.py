"""What real networks hold besides plain layers: each compiles exactly, and means what it means in torch."""

import copy
import itertools
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import tritlab
from support.models import Call, everywhere
from tritlab.ir import ops
from tritlab.quant.fixed_order import AVERAGES_AND_NORMS, replacing
from tritlab.runtime import graph_of


class NormAndActivation(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


def prelu(slopes):
    module = nn.PReLU(len(slopes))
    module.weight.data = torch.tensor(slopes)
    return module


def shuffled_halves(_, y):
    left, right = y.chunk(2, dim=1)
    return torch.stack([right.relu(), left], dim=2).flatten(1, 2)


def written_slices(_, y):
    y = y.sigmoid()
    y[..., :2] = y[..., :2] * 2 - 0.5
    y[:, 1] += y[:, 0]
    y[:, :, ::3] = 0.25
    out = torch.zeros_like(y)
    out[:, 2:] = y[:, :2] ** 2
    return out + y


PARTS = {
    "averages": nn.Sequential(
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), nn.AdaptiveAvgPool2d((3, 5))
    ),
    "functional averages": Call(
        lambda _, y: functional.avg_pool1d(functional.adaptive_avg_pool2d(y, (None, 4)).flatten(2), 3)
    ),
    "means": Call(lambda _, y: torch.cat([y.mean((2, 3)), torch.mean(y, 1, True).mean(-2).flatten(1)], -1)),
    "adaptive maximum": nn.AdaptiveMaxPool2d((3, 1)),
    "leaks": nn.Sequential(nn.LeakyReLU(0.2, inplace=True), prelu([0.3, -0.5, 0.0, 2.0]), nn.Conv2d(4, 3, 1)),
    "constant padding": nn.Sequential(
        nn.ConstantPad2d((1, 2, -1, 1), 0.3), nn.ZeroPad2d(1), nn.Conv2d(4, 4, 3, 2, groups=4)
    ),
    "padding modes": nn.Sequential(
        *(nn.Conv2d(4, 4, (2, 3), padding="same", padding_mode=mode) for mode in ("reflect", "replicate", "circular"))
    ),
    "a strided shortcut": Call(lambda _, y: functional.pad(y[:, :, ::2, 1::2], (0, 0, 0, 0, 2, 2))),
    "forks and joins": Call(
        lambda m, y: torch.cat([y, m.a(y), torch.cat([y[..., :2], y[..., 2:].flip(3)], 3)], 1), a=nn.Conv2d(4, 5, 1)
    ),
    "split and stack": Call(shuffled_halves),
    "other axes": Call(lambda m, y: m.a(y.permute(0, 2, 3, 1)).movedim(1, 2).transpose(1, 3)[:, -1], a=nn.Linear(4, 5)),
    "patches": nn.Unfold((2, 3), dilation=(2, 1), padding=(1, 2), stride=(1, 2)),
    "upsampling": nn.Upsample(scale_factor=1.5),
    "a norm's subclass": NormAndActivation(4),
    "a synchronised norm": nn.SyncBatchNorm(4),
    "fixed filters": Call(
        lambda _, y: functional.conv1d(
            functional.conv2d(y, torch.arange(24.0).view(4, 1, 3, 2) / 9, torch.ones(4), (2, 1), 1, (1, 2), 4).flatten(
                2
            ),
            torch.tensor([0.25, 0.5, 0.25]).expand(4, 1, 3),
            padding="same",
            groups=4,
        )
    ),
    "small constant products": Call(
        lambda _, y: torch.cat(
            [
                (y.softmax(-1) @ torch.arange(7.0)).flatten(1),
                functional.linear(y.mT, torch.arange(6.0)).flatten(1),
                (y.movedim(1, 3) @ torch.arange(12.0).view(4, 3).cos()).flatten(1),
                functional.linear(y.flatten(1, 2)[:, 0], torch.arange(14.0).view(2, 7).cos()),
            ],
            dim=1,
        )
    ),
    "anti-aliased resizing": Call(
        lambda _, y: functional.interpolate(
            functional.interpolate(y, (13, 3), mode="bilinear", antialias=True),
            scale_factor=0.7,
            mode="bilinear",
            antialias=True,
        )
    ),
    "a local response norm": nn.LocalResponseNorm(3, alpha=0.5),
    "one-hot": Call(lambda _, y: functional.one_hot(y.argmax(1), 4) * sum(y.aminmax(dim=1))[..., None]),
    "uneven maxima": nn.AdaptiveMaxPool2d((4, 3)),
    "softmax": Call(
        lambda _, y: torch.cat([y.softmax(1), y.log_softmax(-1), y.softmax(2), functional.softmin(y, 1)], 1)
    ),
    "norms": nn.Sequential(
        *(nn.LayerNorm(7), nn.LayerNorm([4, 6, 7], bias=False), nn.GroupNorm(2, 4), nn.GroupNorm(1, 4, affine=False)),
        *(nn.InstanceNorm2d(4, affine=True), nn.InstanceNorm2d(4, track_running_stats=True), nn.RMSNorm([6, 7])),
    ),
    "reductions": Call(
        lambda _, y: torch.cat(
            [
                *(y.sum((2, 3)), y.amax((1, 3)), y.amin((-1, 1)), y.max(1).values.min(2).values, y.var((2, 3))),
                *(y.std((1, 2), correction=0), y.norm(dim=(2, 3)), y.norm(1, (1, 2)), y.logsumexp((1, 3))),
                *(
                    torch.linalg.vector_norm(y, 3, (1, 2)),
                    y.argmax(1).sum(1),
                    y.argmin(-1).amax(1),
                    (y > 1).any(1).sum(1),
                ),
            ],
            dim=1,
        )
    ),
    "unit vectors": Call(
        lambda _, y: functional.normalize(y, dim=1) * functional.cosine_similarity(y, y.flip(2))[:, None]
    ),
    "broadcasts": Call(
        lambda _, y: (y * y[:, :1] - y[..., :1] / (y[:, :, 2:3].abs() + 1)) * torch.arange(7) + 2 / (1 + y * y)
    ),
    "conditions": Call(
        lambda _, y: (
            torch.where((y > 0) & ~(y >= 1), y, y.flip(1).masked_fill(y < -1, 3.0)).maximum(y.mean(1, True))
            + torch.ones_like(y).add(y.round(), alpha=0.3)
        )
    ),
    "squeeze and excite": Call(
        lambda m, y: y * m.b(functional.silu(m.a(y.mean((2, 3), keepdim=True)))).sigmoid(),
        a=nn.Conv2d(4, 2, 1),
        b=nn.Conv2d(2, 4, 1),
    ),
    "resizing": nn.Sequential(
        nn.Upsample(scale_factor=1.7, mode="bilinear"),
        nn.UpsamplingBilinear2d((5, 16)),
        nn.Upsample((9, 7), mode="bicubic"),
        nn.Flatten(2),
        nn.Upsample(scale_factor=0.5, mode="linear", align_corners=True),
    ),
    "shuffles": nn.Sequential(
        nn.ChannelShuffle(2), nn.PixelShuffle(2), nn.Conv2d(1, 3, 1), nn.PixelUnshuffle(2), nn.GLU(1)
    ),
    "written slices": Call(written_slices),
    "axes folded into the batch": Call(
        lambda m, y: m.a(y.reshape(-1, 2, 6, 7)).softmax(1).reshape(len(y), 6, -1), a=nn.Conv2d(2, 3, 3)
    ),
    "constant indices": Call(lambda _, y: torch.cat([y[:, [3, 0, 0]], y[:, torch.tensor([-1])]], 1).unfold(3, 3, 2)),
    "a class token": Call(
        lambda m, y: torch.cat([m.a.bias.expand(len(y), 1, 4), y.flatten(2).mT], 1), a=nn.LayerNorm(4)
    ),
}


@pytest.mark.parametrize("name", PARTS)
def test_it_compiles_exactly_and_keeps_torchs_meaning(name):
    x = torch.randn(3, 1, 8, 9)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), copy.deepcopy(PARTS[name]))
    model(x + 1)  # so that norms have statistics
    everywhere(tritlab.quantize(model, x), x)
    unrounded = tritlab.quantize(model, x, weights="float", activations="float")
    torch.testing.assert_close(unrounded.eval()(x), model.eval()(x))


@pytest.mark.parametrize("weights", ["ternary", "binary"])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 2, "stride": 2},
        {"kernel_size": 4, "stride": 2, "padding": 1, "bias": False},
        {"kernel_size": 3, "stride": 2, "padding": 1, "output_padding": 1, "groups": 2},
        {"kernel_size": (3, 1), "stride": (1, 3), "padding": (2, 0), "dilation": (2, 1), "output_padding": (1, 2)},
        {"kernel_size": (3,), "stride": 4, "groups": 2},
    ],
)
def test_transposed_convolutions(options, weights):
    is_1d = options["kernel_size"] == (3,)
    x = torch.randn(2, 4, 5) if is_1d else torch.randn(2, 4, 5, 3)
    layer = (nn.ConvTranspose1d if is_1d else nn.ConvTranspose2d)(4, 6, **options)
    everywhere(tritlab.quantize(layer, x, weights=weights), x)
    fine = tritlab.compile(tritlab.quantize(layer, x, weights="int8"), x)
    torch.testing.assert_close(torch.tensor(fine.run(x.numpy())), layer(x), atol=0.03, rtol=0)
    both = nn.Sequential(nn.Identity(), layer, (nn.Conv1d if is_1d else nn.Conv2d)(6, 2, 1))
    model = tritlab.quantize(both, x, keep_float=["1"], weights="float", activations="float")
    with pytest.warns(UserWarning, match="floats are summed in 1, 2"):
        torch.testing.assert_close(torch.tensor(tritlab.compile(model, x).run(x.numpy())), both(x))


def test_pooling_has_torchs_windows_for_every_option():
    x = torch.randn(1, 2, 7, 10)
    choices = itertools.product([2, (3, 4)], [None, 1, (3, 2)], [0, 1], [False, True], [False, True], [None, 5])
    calls = [(functional.avg_pool2d, options) for options in choices]
    for function, options in [*calls, *((functional.adaptive_avg_pool2d, [size]) for size in (1, (3, 4), (9, None)))]:
        with replacing(AVERAGES_AND_NORMS):
            ours = function(x, *options)
        torch.testing.assert_close(ours, function(x, *options))


def test_an_average_is_not_taken_in_integers():
    x = torch.tensor([[[[-1.0, 0], [0, 0]]]])
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.AvgPool2d(2))
    nn.init.ones_(model[0].weight)
    assert everywhere(tritlab.quantize(model, x), x).item() == -0.25


def test_averages_survive_copying_errors_and_other_layouts():
    x = torch.randn(2, 3, 9, 9)
    model = tritlab.quantize(nn.Sequential(nn.Conv2d(3, 20, 1), nn.AdaptiveAvgPool2d(1)), x).eval()
    copied = pickle.loads(pickle.dumps(model)).to(memory_format=torch.channels_last)
    assert torch.equal(copied(x), model(x))
    with pytest.raises(IndexError, match="out of range"):
        model[1](torch.zeros(3))
    assert torch._C._len_torch_dispatch_stack() == 0


def test_a_rising_leak_folds_into_thresholds():
    x = torch.randn(4, 6)
    model = tritlab.quantize(nn.Sequential(nn.Linear(6, 3), prelu([0.1, 0.0, 2.0]), nn.Linear(3, 2)), x)
    everywhere(model, x)
    assert sum(isinstance(node.op, ops.Quantize) for node in graph_of(tritlab.compile(model, x)).nodes) == 1


@pytest.mark.parametrize("name", ["bi_real", "group_net"])
@pytest.mark.slow
def test_the_binary_topologies(name):
    x = torch.randn(4, 2, 9, 9)
    model = getattr(tritlab.nets, name)(4, depth=1, input_shape=(2, 9, 9))
    model(x)
    assert everywhere(tritlab.quantize(model, x, method="bi-real"), x).shape == (4, 10)
