"""The geometry that convolution and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tritlab.ir.types import TensorType, check, check_integers

_LIMIT = 2**24


@dataclass(frozen=True)
class Window:
    """A sliding window. Pairs are (height, width); `padding` is (top, left, bottom, right)."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        for name in "size", "stride", "dilation":
            check_integers(f"window's {name}", getattr(self, name), 2, 1, _LIMIT)
        check_integers("padding", self.padding, 4, 0, _LIMIT)

    def positions(self, x: TensorType) -> tuple[int, int]:
        """Return the height and width of the output."""
        check(len(x.shape) in (2, 3), f"it takes a sequence or an image, not the shape {x.shape}")
        height, width = (
            (side + sum(self.padding[axis::2]) - self.dilation[axis] * (self.size[axis] - 1) - 1) // self.stride[axis]
            + 1
            for axis, side in enumerate(x.map[1:])
        )
        check(height > 0 and width > 0, f"its window is larger than its input of shape {x.shape}")
        return height, width

    def output_shape(self, x: TensorType, channels: int) -> tuple[int, ...]:
        """Return the output's shape, which has as many axes as the input's."""
        height, width = self.positions(x)
        check(len(x.shape) == 3 or height == 1, "its window leaves the one row of a sequence")
        return (channels, height, width) if len(x.shape) == 3 else (channels, width)

    def always_meets(self, x: TensorType) -> bool:
        """Tell whether the window covers more than padding at each of its positions."""
        for axis, count in enumerate(self.positions(x)):
            start = np.arange(count) * self.stride[axis] - self.padding[axis]
            first_tap = np.maximum(0, -(start // self.dilation[axis]))
            if ((first_tap >= self.size[axis]) | (start + first_tap * self.dilation[axis] >= x.map[1 + axis])).any():
                return False
        return True

    def taps(self, x: np.ndarray, fill: float) -> Iterator[np.ndarray]:
        """Yield, row by row, what each tap sees of a batch, as (batch, channels, output height, output width)."""
        kind = TensorType(x.shape[1:])
        height, width = self.positions(kind)
        top, left, bottom, right = self.padding
        x = np.pad(x.reshape(len(x), *kind.map), [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
        for row, column in np.ndindex(self.size):
            seen = x[:, :, row * self.dilation[0] :: self.stride[0], column * self.dilation[1] :: self.stride[1]]
            yield seen[:, :, :height, :width]
