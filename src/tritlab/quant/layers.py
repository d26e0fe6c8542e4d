"""Conv1d, Conv2d and Linear with a quantiser on their weights and another on their input."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tritlab.quant.quantizer import Quantizer


class QuantLayer(nn.Module):
    """y = sum(weight codes * input codes) * (weight step * input step) + bias. A missing quantiser means float.

    `.weight` keeps its float values and units: it is the shadow weight. Codes are summed first and scaled after, so
    that in eval mode the sum is an exact integer whatever order torch adds in.
    """

    weight: Tensor
    bias: Any  # a tensor or None
    weight_quantizer: Quantizer | None
    input_quantizer: Quantizer | None
    #: What dropout multiplies this layer's kept inputs by in training. The input stair is stretched to match.
    dropout_gain: float
    #: Whether training has seen an input code other than zero since this was last cleared.
    saw_input: Tensor

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            gain = self.dropout_gain if self.input_quantizer else 1.0
            x = self._input_codes(input, gain)
            self.saw_input.logical_or_((x[:1] if x.dim() > 1 else x).any())
            sums = self._sum(x.to(self.weight.dtype), self.weight_codes().to(self.weight.dtype))
            return self._rescale(sums, gain)
        with torch.autocast(input.device.type, enabled=False):
            weight = self.weight_codes()
            weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
            sums = self._sum(self._input_codes(input, 1.0).to(weight.dtype), weight)
            if self.weight_quantizer and self.input_quantizer:
                # Winograd and FFT convolutions are not exact on integers. This form is, and it keeps the gradient.
                sums = sums + (sums.round() - sums).detach()
            return self._rescale(sums, 1.0).to(self.weight.dtype)

    def weight_codes(self) -> Tensor:
        """Return the weights as the sum uses them."""
        if self.weight_quantizer is None:
            return self.weight
        codes: Tensor = self.weight_quantizer(self.weight)
        if self.weight_quantizer.levels == "binary":
            # Binary has no zero, so a filter of zeros would turn into one of +1. It stays silent, and can learn.
            codes = torch.where(
                self.silent_filters().view_as(self.weight_quantizer.step), codes - codes.detach(), codes
            )
        return codes

    def silent_filters(self) -> Tensor:
        """Return, for each output channel, whether all of its shadow weights are zero."""
        return ~self.weight.flatten(1).any(dim=1)

    def scale(self) -> Tensor:
        """Return, for each output channel, the value of a sum of 1."""
        scale = self.weight.new_ones(len(self.weight))
        if self.weight_quantizer:
            scale = self.weight_quantizer.step.flatten()
        return scale * self.input_quantizer.step if self.input_quantizer else scale

    def _input_codes(self, x: Tensor, gain: float) -> Tensor:
        return self.input_quantizer(x, gain) if self.input_quantizer else x

    def _rescale(self, sums: Tensor, gain: float) -> Tensor:
        by_channel = (-1,) + (1,) * (self.weight.dim() - 2)
        y = sums * (self.scale() * gain).to(sums.dtype).view(by_channel)
        return y if self.bias is None else y.add_(self.bias.to(sums.dtype).view(by_channel))

    def _sum(self, x: Tensor, weight: Tensor) -> Tensor:
        raise NotImplementedError


class QuantLinear(QuantLayer, nn.Linear):
    """A quantised `nn.Linear`."""

    def _sum(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.linear(x, weight)


class QuantConv1d(QuantLayer, nn.Conv1d):
    """A quantised `nn.Conv1d`. Zero padding adds nothing to a sum, even where the input is binary."""

    def _sum(self, x: Tensor, weight: Tensor) -> Tensor:
        return self._conv_forward(x, weight, None)


class QuantConv2d(QuantLayer, nn.Conv2d):
    """A quantised `nn.Conv2d`. Zero padding adds nothing to a sum, even where the input is binary."""

    def _sum(self, x: Tensor, weight: Tensor) -> Tensor:
        return self._conv_forward(x, weight, None)


QUANTISED: dict[type[nn.Module], type[QuantLayer]] = {
    nn.Linear: QuantLinear,
    nn.Conv1d: QuantConv1d,
    nn.Conv2d: QuantConv2d,
}
