"""The steps that are no layers: nanoseconds an element on each backend, beside torch's own function.

    python benchmarks/by_function.py

Each lies between two layers, on a map of 96 channels by 28 by 28, on one thread. The time of those layers alone is
taken off.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import tritlab
from tritlab.bench.timing import interleave

CHANNELS, SIDE = 96, 28
ROUNDS = 3

FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "nothing": lambda x: x,
    "hard-swish": functional.hardswish,
    "SiLU": functional.silu,
    "GELU": functional.gelu,
    "Mish": functional.mish,
    "softmax over channels": lambda x: x.softmax(1),
    "layer norm over channels": lambda x: functional.layer_norm(x.movedim(1, 3), [CHANNELS]).movedim(3, 1),
    "group norm": lambda x: functional.group_norm(x, 8),
    "gate by the channels' means": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "bilinear, to twice the side": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
}


class Between(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.first, self.function = nn.Conv2d(1, CHANNELS, 1), function
        self.last = nn.Conv2d(CHANNELS, 1, 1, stride=SIDE)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.function(self.first(x)))


def main() -> None:
    torch.set_num_threads(1)
    x, backends = torch.randn(1, 1, SIDE, SIDE), tritlab.backends()[1:]
    y = torch.randn(1, CHANNELS, SIDE, SIDE).contiguous(memory_format=torch.channels_last)
    calls: dict[tuple[str, str], Callable[[], object]] = {}
    for name, function in FUNCTIONS.items():
        program = tritlab.compile(tritlab.quantize(Between(function), x, activations="int8"), x)
        calls |= {(name, each): partial(program.run, x.numpy(), threads=1, backend=each) for each in backends}
        calls[name, "torch"] = partial(function, y)
    least = {key: min(times) for key, times in interleave(calls, ROUNDS, 0, lambda: None).items()}

    columns = [*backends, "torch"]
    print("| function |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name in list(FUNCTIONS)[1:]:
        extra = (least[name, column] - least["nothing", column] for column in columns)
        print(f"| {name} |", *(f"{seconds * 1e9 / y.numel():.2f} |" for seconds in extra))


if __name__ == "__main__":
    main()
