"""Many forward passes that stop at each layer, so that a layer is fitted to all batches before any goes on.

Each pass is a thread, as only a thread can be held in the middle of a user's `forward`. One runs at a time.
"""

import threading
from collections.abc import Collection
from dataclasses import dataclass
from queue import SimpleQueue

import torch
from torch import Tensor, nn

from tritlab.compression.running import handled, layers_of, outputs_of
from tritlab.compression.tape import Key, Tape
from tritlab.quant.copying import copy_model
from tritlab.quant.example import Example
from tritlab.quant.layers import QuantLayer
from tritlab.quant.products import Product
from tritlab.quant.quantizer import Quantizer


class _Abandoned(BaseException):
    """Ends a pass, through any `except Exception` of the model's."""


@dataclass(frozen=True)
class Request:
    """A product that a pass waits for."""

    name: str
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    product: Product


class Pass:
    """A forward pass of a model on a batch, which is cloned if `copies`. `request` is None once the pass has ended."""

    def __init__(self, model: nn.Module, batch: Example, wanted: Collection[Key], copies: bool) -> None:
        #: The `wanted` tensors that it has made so far.
        self.kept: dict[Key, Tensor] = {}
        self._wanted = wanted
        self._asked: SimpleQueue[Request | BaseException | None] = SimpleQueue()
        self._answers: SimpleQueue[Tensor | None] = SimpleQueue()
        # A model may keep maps on `self` between its layers, so each pass has its own modules around the same tensors.
        quantizers = (module for module in model.modules() if isinstance(module, Quantizer))
        computed = (layer.computed_weight for layer in layers_of(model).values() if layer.computed_weight is not None)
        own = copy_model(model, shared=[*model.parameters(), *model.buffers(), *quantizers, *computed])
        self._thread = threading.Thread(target=self._run, args=(own, batch, copies), daemon=True)
        self._thread.start()
        self._wait()

    def answer(self, y: Tensor) -> None:
        """Give the pass its product, and let it run to the next."""
        self._answers.put(y)
        self._wait()

    def close(self) -> None:
        self._answers.put(None)
        self._thread.join()

    def _wait(self) -> None:
        self.request = None
        asked = self._asked.get()
        if isinstance(asked, BaseException):
            raise asked
        self.request = asked

    def _keep(self, key: Key, y: Tensor, _sources: list[Key]) -> None:
        if key in self._wanted:
            self.kept[key] = y

    def _run(self, model: nn.Module, batch: Example, copies: bool) -> None:
        paths, tape = {layer: path for path, layer in layers_of(model).items()}, Tape(self._keep)

        def ask(layer: QuantLayer, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
            self._asked.put(Request(paths[layer], x, weight, bias, product))
            if (y := self._answers.get()) is None:
                raise _Abandoned
            tape.note_layer(y)
            return y

        try:
            with torch.no_grad(), handled(model, ask), tape:
                outputs_of(model, batch, copies)
            self._asked.put(None)
        except BaseException as error:
            self._asked.put(error)
