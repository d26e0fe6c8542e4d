"""Every pointwise row of the table: close to torch's own function, with the same bits in model and program."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

import tritlab
from support import assert_same_outputs, graphs
from support.models import Call, exact_program, filled
from tritlab.functions import DEFINITIONS
from tritlab.ir import reference
from tritlab.quant.fixed_order import replacing

ALL = frozenset(DEFINITIONS)

# How to call the rows that take more than one tensor's elements, or whose name is not their function's.
CALLS = {
    "_prelu_kernel": lambda x: functional.prelu(x, x.new_tensor([0.25])),
    "log_sigmoid_forward": functional.logsigmoid,
    "threshold": lambda x: functional.threshold(x, 0.5, -2.0),
    "elu": lambda x: functional.elu(x, 0.7) + functional.selu(x),
    "celu": lambda x: functional.celu(x, 2.0),
    "softplus": lambda x: functional.softplus(x) + functional.softplus(x, 2.0, 10.0),
    "gelu": lambda x: functional.gelu(x) + functional.gelu(x, approximate="tanh"),
    "pow": lambda x: x**3 + x.abs() ** 0.5 + x**-2 + x.abs() ** 0.3,
    "clamp": lambda x: x.clamp(-1, 2) + x.clamp(x.flip(1), x.flip(1) + 1),
    "where": lambda x: torch.where(x > 0, x, -2.0),
    "masked_fill": lambda x: x.masked_fill(x < 1, 7.0),
    "logit": lambda x: torch.logit((x / 200).abs()) + torch.logit(x.clamp(max=0.2), 0.01),
    "nan_to_num": lambda x: (x / x.floor()).nan_to_num(3.0, 5.0, -7.0),
    "lerp": lambda x: torch.lerp(x, 2 * x, 0.3),
    **{
        name: lambda x, name=name: getattr(torch, name)(x, x, x.abs() + 1, value=0.5) for name in ("addcmul", "addcdiv")
    },
    **{name: lambda x, name=name: getattr(torch, name)(x, 0.25) for name in ("clamp_min", "clamp_max", "rsub")},
    **{
        name: lambda x, name=name: getattr(torch, name)(x.round(), 4.0)
        for name in ("floor_divide", "remainder", "fmod")
    },
}
BINARY = ["add", "sub", "mul", "div", "maximum", "minimum", "lt", "gt", "le", "ge", "eq", "ne"]
BINARY += ["logical_and", "logical_or", "logical_xor"]
CALLS |= {name: lambda x, name=name: getattr(torch, name)(x, x.flip(1).floor()) for name in BINARY}
POINTWISE = [name for name, definition in DEFINITIONS.items() if definition.is_pointwise]


def function_of(name):
    return CALLS.get(name) or getattr(functional, name, None) or getattr(torch, name)


def inputs():
    rng = np.random.default_rng(0)
    wide = rng.choice([-1, 1], 20_000) * 10 ** rng.uniform(-12, 1.9, 20_000)
    return torch.tensor(np.concatenate([wide, rng.standard_normal(20_000) * 3, np.arange(-8, 8.5, 0.5)])[None]).float()


@pytest.mark.parametrize("name", POINTWISE)
def test_it_is_close_to_the_true_value(name):
    x, function = inputs(), function_of(name)
    with replacing(ALL):
        ours = function(x)
    truth, theirs = function(x.double()).double(), function(x).double()
    # Four ulp, or where float32 itself cancels or overflows, twice the error of torch's own nearby.
    allowed = 4 * 2**-23 * truth.abs() + 2 * (theirs - truth).abs().nan_to_num(0) + 1e-37
    allowed += 2**-23 * x.abs() * (name in ("gelu", "pow", "hardswish", "softshrink")) + 3e-6 * truth.abs() * (
        name in ("exp2", "pow")
    )
    finite = theirs.isfinite()
    assert ((ours.double() - truth).abs() <= allowed)[finite].all()
    torch.testing.assert_close(ours[~finite].double(), theirs[~finite], equal_nan=True)


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "sqrt", "tanh", "sigmoid", "erf", "softplus", "elu", "expm1"])
def test_it_has_torchs_limits(name):
    x = torch.tensor([0.0, 1e-45, 1e-39, -1.0, 88.7, 89.0, -200.0, 3e38, -3e38, torch.inf, -torch.inf, torch.nan])
    function = getattr(functional, name, None) or getattr(torch, name)
    with replacing(ALL):
        ours = function(x)
    torch.testing.assert_close(ours, function(x), rtol=1e-6, atol=1e-37, equal_nan=True)


def test_the_model_the_backends_and_the_exports_agree_on_every_row(tmp_path):
    def all_rows(m, x):
        y = m.layer(x)
        return [function_of(name)(y) for name in POINTWISE]

    x = torch.cat([torch.randn(2, 100, 1) * 4, torch.zeros(2, 1, 1)], 1)
    model = tritlab.quantize(Call(all_rows, layer=filled(torch.nn.Linear(1, 3), [[1.0], [-0.3], [8.0]])), x)
    program = exact_program(model, x)
    program.export(tmp_path / "rows.onnx", to="onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "rows.onnx").run(None, {"input": x.numpy()})
    assert_same_outputs(outputs, program.run(x.numpy()))


def test_a_definition_on_arrays_is_its_graph():
    x = inputs().numpy()
    graph = graphs.chain(x.shape[1:], lambda value: DEFINITIONS["gelu"]([value], {}, "float32")[0])
    assert_same_outputs(reference.run(graph, x), DEFINITIONS["gelu"].on_arrays([x], {}))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_eval_mode_has_the_same_bits_under_any_autograd_mode_and_keeps_torchs_gradient(mode):
    x = torch.randn(4, 6)
    layers = (
        torch.nn.Linear(6, 40),
        torch.nn.GELU(),
        torch.nn.LayerNorm(40),
        torch.nn.SiLU(inplace=True),
        torch.nn.Softmax(1),
    )
    model = tritlab.quantize(torch.nn.Sequential(*layers), x).eval()
    with mode():
        y = model(x.clone().requires_grad_(mode is torch.enable_grad))
    assert_same_outputs([y.detach().numpy()], [tritlab.compile(model, x).run(x.numpy())])
    if mode is torch.enable_grad:
        (ours,) = torch.autograd.grad(y[:, 0].sum(), model[2].weight)
        (theirs,) = torch.autograd.grad(model.train()(x)[:, 0].sum(), model[2].weight)
        torch.testing.assert_close(ours, theirs)
