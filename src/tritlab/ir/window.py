"""The geometry that convolution and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tritlab.ir.types import MAX_ELEMENTS, TensorType, check, check_integers

_LIMIT = 2**24
_SPARSE_POSITIONS = 2**12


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
        check(len(x.shape) in (3, 4), f"it takes a sequence or an image, not the shape {x.shape[1:]}")
        height, width = (self._count(axis, side) for axis, side in enumerate(x.map[1:]))
        check(height > 0 and width > 0, f"its window is larger than its input of shape {x.shape[1:]}")
        padded = (x.map[1] + sum(self.padding[0::2])) * (x.map[2] + sum(self.padding[1::2])) * x.map[0]
        check(padded <= 2 * MAX_ELEMENTS, f"its padded input is past the limit of {2 * MAX_ELEMENTS:,} elements")
        return height, width

    def _count(self, axis: int, side: int) -> int:
        padded = side + sum(self.padding[axis::2])
        span = self.dilation[axis] * (self.size[axis] - 1) + 1
        return (padded - span) // self.stride[axis] + 1

    def output_shape(self, x: TensorType, channels: int) -> tuple[int, ...]:
        """Return the output's shape, which has as many axes as the input's."""
        height, width = self.positions(x)
        check(len(x.shape) == 4 or height == 1, "its window leaves the one row of a sequence")
        return (x.shape[0], channels, height, width) if len(x.shape) == 4 else (x.shape[0], channels, width)

    def always_meets(self, x: TensorType) -> bool:
        """Tell whether the window covers more than padding at each of its positions."""
        for axis, count in enumerate(self.positions(x)):
            count, side = int(count), int(x.map[1 + axis])
            stride, dilation = self.stride[axis], self.dilation[axis]
            # The two end positions decide, unless the taps are so far apart that they can straddle the input.
            is_sparse = dilation > side and self.size[axis] > 1
            check(not is_sparse or count <= _SPARSE_POSITIONS, "its dilation and padding are past the limit")
            start = (np.arange(count) if is_sparse else np.array([0, count - 1])) * stride - self.padding[axis]
            first_tap = np.maximum(0, -(start // dilation))
            if ((first_tap >= self.size[axis]) | (start + first_tap * dilation >= side)).any():
                return False
        return True

    def taps(self, x: np.ndarray, fill: float) -> Iterator[np.ndarray]:
        """Yield, row by row, what each tap sees of a batch, as (batch, channels, output height, output width)."""
        kind = TensorType(x.shape)
        height, width = self.positions(kind)
        top, left, bottom, right = self.padding
        x = np.pad(x.reshape(len(x), *kind.map), [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
        for row, column in np.ndindex(self.size):
            seen = x[:, :, row * self.dilation[0] :: self.stride[0], column * self.dilation[1] :: self.stride[1]]
            yield seen[:, :, :height, :width]
