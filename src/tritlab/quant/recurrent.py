"""torch's recurrent layers and cells with their products as layers, so that they can be quantized.

A weight such as `weight_hh_l0` gets the layer `hh_l0`. The inputs of all steps are projected at once.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from tritlab.quant.projections import Projection

State = tuple[Tensor, ...]  # h, and an LSTM's c


def _lstm(x: Tensor, h: Tensor, state: State) -> State:
    opening, forgetting, candidate, showing = (x + h).chunk(4, -1)
    cell = forgetting.sigmoid() * state[1] + opening.sigmoid() * candidate.tanh()
    return showing.sigmoid() * cell.tanh(), cell


def _gru(x: Tensor, h: Tensor, state: State) -> State:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = x.chunk(3, -1), h.chunk(3, -1)
    candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return (candidate + (x_update + h_update).sigmoid() * (state[0] - candidate),)


#: For each of torch's modes, the next state from the projections of the input and of h, and from the state.
_CELLS: dict[str, Callable[[Tensor, Tensor, State], State]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda x, h, _: ((x + h).tanh(),),
    "RNN_RELU": lambda x, h, _: ((x + h).relu(),),
}


def _project(module: nn.Module, name: str, x: Tensor) -> Tensor:
    return getattr(module, name)(x, getattr(module, f"weight_{name}"), getattr(module, f"bias_{name}", None))


def _add_projections(module: nn.Module, weights: list[str]) -> None:
    for weight in weights:
        name = weight.removeprefix("weight_")
        module.add_module(name, Projection(module, weight, reads_state=not name.startswith("ih")))


class _OpenLayers(nn.RNNBase):
    def add_projections(self) -> None:
        _add_projections(self, [name for name in self._flat_weights_names if name.startswith("weight_")])

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        packed = input if isinstance(input, PackedSequence) else None
        if packed and torch.compiler.is_exporting():
            raise ValueError("the shape of a PackedSequence depends on the lengths. Pass the padded tensor instead.")
        x: Tensor = input.data if isinstance(input, PackedSequence) else input
        if packed is None and x.dim() not in (2, 3):
            raise ValueError(f"a recurrent layer takes an input of two or three axes, not {x.dim()}.")
        is_single = packed is None and x.dim() == 2
        if is_single:
            x = x[None]
        elif packed is None and not self.batch_first:
            x = x.transpose(0, 1)
        counts = packed.batch_sizes.tolist() if packed else None
        starts = self._starts(hx, x, counts[0] if counts else len(x), is_single, packed)
        ends: list[State] = []
        for layer in range(self.num_layers):
            x = functional.dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for suffix in ("", "_reverse") if self.bidirectional else ("",):
                steps, end = self._run(f"l{layer}{suffix}", x, starts[len(ends)], counts)
                outputs.append(steps)
                ends.append(end)
            x = torch.cat(outputs, -1)
        last = [torch.stack(parts) for parts in zip(*ends, strict=True)]
        y: Any
        if packed:
            y = PackedSequence(x, *packed[1:])
            if packed.unsorted_indices is not None:
                last = [each[:, packed.unsorted_indices] for each in last]
        elif is_single:
            y, last = x[0], [each[:, 0] for each in last]
        else:
            y = x if self.batch_first else x.transpose(0, 1).contiguous()
        return y, tuple(last) if self.mode == "LSTM" else last[0]

    def _starts(self, hx: Any, x: Tensor, batch: int, is_single: bool, packed: PackedSequence | None) -> list[State]:
        """Return the first state of each layer and direction."""
        count = self.num_layers * (2 if self.bidirectional else 1)
        widths = [self.proj_size or self.hidden_size]
        if self.mode == "LSTM":
            widths.append(self.hidden_size)
        if hx is None:
            return [tuple(x.new_zeros(batch, width) for width in widths)] * count
        given = [each[:, None] if is_single else each for each in (hx if self.mode == "LSTM" else [hx])]
        for each, width in zip(given, widths, strict=True):
            self.check_hidden_size(each, (count, batch, width))
        if packed and packed.sorted_indices is not None:
            given = [each[:, packed.sorted_indices] for each in given]
        return [tuple(each[place] for each in given) for place in range(count)]

    def _run(self, name: str, x: Tensor, state: State, counts: list[int] | None) -> tuple[Tensor, State]:
        """Return one direction's outputs and last state. If packed, step t has the first `counts[t]` rows."""
        projected, backwards = _project(self, f"ih_{name}", x), name.endswith("_reverse")
        steps, outputs = projected.split(counts) if counts else projected.unbind(1), []
        with ExitStack() as holds:
            for kind in ("hh", "hr") if self.proj_size else ("hh",):
                holds.enter_context(getattr(self, f"{kind}_{name}").unchanging())
            for step in reversed(steps) if backwards else steps:
                own = tuple(each[: len(step)] for each in state) if counts else state
                h, *others = _CELLS[self.mode](step, _project(self, f"hh_{name}", own[0]), own)
                outputs.append(_project(self, f"hr_{name}", h) if self.proj_size else h)
                pairs = zip((outputs[-1], *others), state, strict=True)
                state = tuple(new if len(new) == len(old) else torch.cat([new, old[len(new) :]]) for new, old in pairs)
        outputs = outputs[::-1] if backwards else outputs
        return torch.cat(outputs) if counts else torch.stack(outputs, 1), state


class _OpenCell(nn.RNNCellBase):
    def add_projections(self) -> None:
        _add_projections(self, ["weight_ih", "weight_hh"])

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        has_cell = isinstance(self, nn.LSTMCell)
        if has_cell:
            mode = "LSTM"
        elif isinstance(self, nn.GRUCell):
            mode = "GRU"
        else:
            mode = f"RNN_{self.nonlinearity}".upper()
        state: State
        if hx is None:
            zeros = input.new_zeros(*input.shape[:-1], self.hidden_size)
            state = (zeros, zeros) if has_cell else (zeros,)
        else:
            state = tuple(hx) if has_cell else (hx,)
        state = _CELLS[mode](_project(self, "ih", input), _project(self, "hh", state[0]), state)
        return state if has_cell else state[0]


class OpenLSTM(_OpenLayers, nn.LSTM):
    """An `nn.LSTM` whose products are layers."""


class OpenGRU(_OpenLayers, nn.GRU):
    """An `nn.GRU` whose products are layers."""


class OpenRNN(_OpenLayers, nn.RNN):
    """An `nn.RNN` whose products are layers."""


class OpenLSTMCell(_OpenCell, nn.LSTMCell):
    """An `nn.LSTMCell` whose products are layers."""


class OpenGRUCell(_OpenCell, nn.GRUCell):
    """An `nn.GRUCell` whose products are layers."""


class OpenRNNCell(_OpenCell, nn.RNNCell):
    """An `nn.RNNCell` whose products are layers."""
