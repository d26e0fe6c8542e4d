"""Names for the tensors of a forward pass, which hold from one batch to the next and between two copies of a model."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from tritlab.quant.example import tensors_in

#: How many layers were called before, the function that made the tensor, and how many it has made since that layer.
Key = tuple[int, str, int]

LAYER = "layer"


class Tape(TorchFunctionMode):
    """Gives a key to each float tensor that has a layer upstream, and tells `on_result` of it and its arguments."""

    def __init__(self, on_result: Callable[[Key, Tensor, list[Key]], None]) -> None:
        super().__init__()
        self.keys = WeakTensorKeyDictionary()
        self.is_in_layer = False
        self._on_result = on_result
        self._layers = 0
        self._made = Counter[str]()

    def note_layer(self, y: Tensor) -> Key:
        """Take note of a layer's output."""
        self._layers += 1
        self._made.clear()
        return self._note(LAYER, y, [])

    def _note(self, name: str, y: Tensor, sources: list[Key]) -> Key:
        key = self.keys[y] = self._layers, name, self._made[name]
        self._made[name] += 1
        self._on_result(key, y, sources)
        return key

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self.is_in_layer and (sources := [self.keys[x] for x in tensors_in((args, kwargs)) if x in self.keys]):
            name = getattr(func, "__name__", "").strip("_")
            if kwargs and "alpha" in kwargs:  # so that it is not taken for a plain add
                name += "scaled"
            for y in tensors_in(result):
                if y.is_floating_point():
                    self._note(name, y, sources)
        return result
