"""A float baseline's operations in PyTorch."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tritlab.ir.ops import UnknownOperationError

#: These give a tensor that shares its memory with no other.
_FRESH = ("Conv", "Linear", "Add", "Sub", "Mul", "MaxPool", "AveragePool", "LayerNormalization", "GroupNormalization")


class Network:
    """`Twin.nodes`, bound to their functions once, so that a call costs no more than a module's `forward`."""

    def __init__(self, nodes: list[Any], outputs: list[str], constants: dict[str, Tensor]) -> None:
        self._outputs, self._constants = outputs, constants
        self._calls: list[tuple[Callable[..., Tensor], list[str], str, list[str]]] = []
        uses = Counter([*outputs, *(name for _, inputs, _, _ in nodes for name in inputs)])
        private = {output for kind, _, output, _ in nodes if kind in _FRESH and uses[output] == 1}
        for kind, inputs, output, options in nodes:
            if kind not in _FUNCTIONS:
                raise UnknownOperationError(f"the float baseline in PyTorch does not know the operation {kind}.")
            uses.subtract(inputs)
            function = torch.relu_ if kind == "Relu" and inputs[0] in private else partial(_FUNCTIONS[kind], **options)
            self._calls.append((function, inputs, output, [name for name in set(inputs) if not uses[name]]))

    def __call__(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        tensors = self._constants | inputs
        for function, operands, output, finished in self._calls:
            tensors[output] = function(*[tensors[name] for name in operands])
            for name in finished:
                del tensors[name]
        return [tensors[name] for name in self._outputs]


def _padded(x: Tensor, pads: list[int], fill: float) -> tuple[Tensor, list[int]]:
    """Return the input, and the padding that is left to the operator: torch's is alike on both sides."""
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return (x, before) if before == after else (_pad(x, pads, fill), [0] * len(before))


def _pad(x: Tensor, pads: list[int], fill: float) -> Tensor:
    pairs = zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)
    return functional.pad(x, [side for pair in reversed(list(pairs)) for side in pair], value=fill)


def _conv(x: Tensor, weight: Tensor, bias: Tensor, **options: Any) -> Tensor:
    x, padding = _padded(x, options["pads"], 0)
    convolve = functional.conv2d if x.dim() == 4 else functional.conv1d
    return convolve(x, weight, bias, options["strides"], padding, options["dilations"], options["group"])


def _max_pool(x: Tensor, kernel_shape: list[int], strides: list[int], dilations: list[int], pads: list[int]) -> Tensor:
    x, padding = _padded(x, pads, -torch.inf)
    return (torch.max_pool2d if x.dim() == 4 else torch.max_pool1d)(x, kernel_shape, strides, padding, dilations)


def _average_pool(x: Tensor, kernel_shape: list[int], strides: list[int]) -> Tensor:
    return (functional.avg_pool2d if x.dim() == 4 else functional.avg_pool1d)(x, kernel_shape, strides)


def _resize(x: Tensor, sides: list[int], mode: str, coordinate_transformation_mode: str, **_: Any) -> Tensor:
    if mode == "nearest":
        return functional.interpolate(x, sides)
    aligned = coordinate_transformation_mode == "align_corners"
    return functional.interpolate(x, sides, mode=f"bi{mode}" if x.dim() == 4 else mode, align_corners=aligned)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Conv": _conv,
    "Linear": lambda x, weight, bias, shape: functional.linear(x, weight, bias),
    "MatMul": torch.matmul,
    "Embedding": lambda table, indices: functional.embedding(indices, table),
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.dim())), keepdim=True),
    "Resize": _resize,
    "LayerNormalization": lambda x, gain, shift, axis: functional.layer_norm(x, gain.shape, gain, shift),
    "GroupNormalization": lambda x, gain, shift, num_groups, shape: functional.group_norm(x, num_groups, gain, shift),
    "Softmax": lambda x, axis: x.softmax(axis),
    "LogSoftmax": lambda x, axis: x.log_softmax(axis),
    "ReduceSum": lambda x, axis: x.sum(axis, keepdim=True),
    "ReduceMax": lambda x, axis: x.amax(axis, keepdim=True),
    "ArgMax": lambda x, axis: x.argmax(axis, keepdim=True),
    "Identity": lambda x: x,
    "Cast": lambda x, to: x.to(getattr(torch, to)),
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "Transpose": lambda x, perm: x.permute(perm),
    "Slice": lambda x, axis, start, end, step: x[(*[slice(None)] * axis, slice(start, end, step))],
    "Gather": lambda x, indices, axis: x.index_select(axis, indices),
    "Pad": lambda x, pads, fill: _pad(x, pads.tolist(), fill.item()),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Rows": lambda x, model, shape: x.expand(len(model), *shape),
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Swish": functional.silu,
    "HardSigmoid": lambda x, alpha, beta: functional.hardsigmoid(x),
    "HardSwish": functional.hardswish,
    "Gelu": functional.gelu,
    "Mish": functional.mish,
    "Softplus": functional.softplus,
    "Elu": functional.elu,
    "Selu": functional.selu,
    "Tanh": torch.tanh,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Log": torch.log,
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Sqrt": torch.sqrt,
    "Abs": torch.abs,
    "Floor": torch.floor,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Clip": torch.clamp,
    "Less": torch.lt,
    "Equal": torch.eq,
    "Not": torch.logical_not,
    "Where": torch.where,
}
