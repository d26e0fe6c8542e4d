"""What every quantized layer does: a quantizer on its weights, another on its input, and the product of the two."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, Self

import torch
from torch import Tensor, nn

from tritlab.functions.sums import channel_parts, fits_float32
from tritlab.quant import fixed_order, remembered, tokens
from tritlab.quant.health import Health
from tritlab.quant.modes import is_transformed, on_host
from tritlab.quant.products import Convolution, Lookup, Product, swap_channels
from tritlab.quant.quantizer import Quantizer, Term, moves_weights
from tritlab.quant.scaling import scaled, scaled_sum, with_bias
from tritlab.quant.steps import filter_factors
from tritlab.quant.transposed import TransposedLinear

_WITHOUT_ZERO = ("binary", "int2")
_GAINS = "input_gains"


class QuantLayer(nn.Module):
    """y = sum(quantized weights * quantized inputs) * (weight scale * input scale) + bias.

    A missing quantizer means float. `.weight` is the latent weight, and keeps its float values and units. Quantized
    values are summed first and scaled after, so that in eval mode the sum is an exact integer whatever order torch adds
    in. Where the quantizers have several terms, each pair is summed and scaled so, and the results are added in turn.
    """

    weight: Tensor
    bias: Any  # a tensor or None
    weight_quantizer: Quantizer | None
    input_quantizer: Quantizer | None
    #: What dropout multiplies this layer's kept inputs by in training. The input's scale grows to match.
    dropout_gain: float
    #: Above zero if training has seen a quantized input other than zero since this was last cleared.
    saw_input: Tensor
    _health: Health
    #: None if the sums use the parameter itself. Otherwise, the weight that was last computed from the parameters.
    computed_weight: Tensor | None = None

    def quantized_product(self, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
        """Return the layer's output. Every forward pass comes through here."""
        if isinstance(product, Lookup):
            with fixed_order.suspended():
                return self._looked_up(x, weight, product).to(weight.dtype)
        x = self.equalized(x)
        if self.training:
            return self._training_product(x, weight, bias, product)
        with torch.autocast(x.device.type, enabled=False), fixed_order.suspended():
            terms = product.part_of(self._used_terms(weight))
            given, sizes = self._input_terms(x, weight, 1.0)
            y = reduce(torch.add, (self._exact_product(a, b, weight, product) for a in given for b in terms))
            return with_bias(y if sizes is None else y.mul_(sizes), bias, weight).to(weight.dtype)

    def equalized(self, x: Tensor) -> Tensor:
        """Return an input times the layer's gains, if it has any."""
        gains = input_gains(self)
        return x if gains is None else x * gains

    def parameter(self) -> Tensor | None:
        """Return the parameter that is the weight itself, if there is one."""
        return self._parameters.get("weight")

    def weight_filters(self, weight: Tensor | None = None) -> Tensor:
        """Return a weight, by default the layer's latest, with the output channels first."""
        if weight is None:
            weight = (self.weight if self.computed_weight is None else self.computed_weight).to(self.saw_input.device)
        return filters_of(self, weight)

    def weight_terms(self, weight: Tensor | None = None) -> list[Term]:
        """Return `weight_filters` as the sums use them."""
        filters, quantizer, mask = self.weight_filters(weight), self.weight_quantizer, pruning_mask(self)
        terms = quantizer._terms(filters) if quantizer else [Term(filters, filters.new_ones(()))]
        if quantizer and quantizer.levels in _WITHOUT_ZERO:
            # A filter of zeros would turn into one of +1. It stays silent, and can learn.
            silent = self.silent_filters(weight).view_as(quantizer.fitted_step)
            terms = [Term(torch.where(silent, codes - codes.detach(), codes), scale) for codes, scale in terms]
        if mask is None:
            return terms
        return [Term(codes.where(filters_of(self, mask).bool(), 0), scale) for codes, scale in terms]

    def weight_codes(self) -> Tensor:
        """Return the quantized values of the weights' first term, which for nearly every method is the only one."""
        return self.weight_terms()[0].codes

    def silent_filters(self, weight: Tensor | None = None) -> Tensor:
        """Return, for each output channel, whether all of its latent weights are zero."""
        return ~self.weight_filters(weight).flatten(1).any(dim=1)

    def summed_channels(self, filters: Tensor) -> list[range]:
        """Return the parts in which the input channels of each group are summed."""
        if not (self.weight_quantizer and self.input_quantizer):
            return [range(filters.shape[1])]
        return channel_parts(filters.shape[1], filters[0, 0].numel() * self._largest_product())

    def latent_weight(self) -> Tensor | None:
        """Return the parameter that is quantized as it stands or under a mask, or None if the weight is computed."""
        if self.computed_weight is not None:
            return None
        own = self.parameter()
        return self._parameters.get("weight_orig") if own is None and pruning_mask(self) is not None else own

    @torch.no_grad()
    def after_step(self) -> None:
        """Apply the method's rule to the weights that the optimizer has just moved."""
        quantizer, weight = self.weight_quantizer, self.latent_weight()
        if quantizer and weight is None:  # the rule may read such a weight, but there is nowhere to write it
            quantizer.update(self.weight_filters().clone())
            if moves_weights(quantizer):
                warnings.warn(
                    f"the weight of {self._health.name} is now computed from others, so the method cannot set it. "
                    "Remove its parametrization, or use another method.",
                    stacklevel=2,
                )
        elif quantizer and weight is not None:
            with changing_filters(self, weight) as filters:
                quantizer.update(filters)
        if weight is not None and (mask := pruning_mask(self)) is not None:
            weight.masked_fill_(~mask.bool(), 0)
        if quantizer:
            self._health.remember(self.weight_filters(weight), quantizer._gauge)

    @torch.no_grad()
    def look_for_death(self) -> None:
        """Warn if all weights round to 0, or if all inputs have since the last call."""
        quantizer = self.weight_quantizer
        no_weights = no_inputs = self.saw_input.new_zeros((), dtype=torch.bool)
        if quantizer and quantizer.levels not in _WITHOUT_ZERO:
            no_weights = ~(self.weight_filters(self.latent_weight()).abs() >= quantizer.step / 2).any()
        if self.input_quantizer and self.training:
            no_inputs = self.saw_input == 0
        self._health.note_deaths(no_weights, no_inputs)
        self.saw_input.zero_()

    def check_scales(self) -> None:
        """Warn if the weights no longer fit their scales."""
        if self.weight_quantizer and (weight := self.latent_weight()) is not None and not weight.is_meta:
            self._health.check_scales(self.weight_filters(weight), self.weight_quantizer._gauge)

    def train(self, mode: bool = True) -> Self:
        if mode:
            remembered.forget(self)
        else:
            self._health.report_deaths()
        return super().train(mode)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        """Assignments come through here. The scales follow a new weight that is the old one with a gain folded in."""
        before, quantizer = self._parameters.get(name), getattr(self, "weight_quantizer", None)
        super().register_parameter(name, param)
        if name != "weight" or quantizer is None or before is None or param is None or before.shape != param.shape:
            return
        if (factors := filter_factors(filters_of(self, before), filters_of(self, param))) is not None:
            quantizer._rescale(factors.to(quantizer.fitted_step))
            self._health.remember(filters_of(self, param), quantizer._gauge)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (gains := state_dict.get(prefix + _GAINS)) is not None:
            set_input_gains(self, torch.empty_like(gains, dtype=self.saw_input.dtype, device=self.saw_input.device))
        elif f"{prefix}weight_quantizer.fitted_step" in state_dict:
            set_input_gains(self, None)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        step, weight = state_dict.get(f"{prefix}weight_quantizer.fitted_step"), self.latent_weight()
        if step is not None and (quantizer := self.weight_quantizer):
            # The quantizer loads after its layer. Where the state does not show its scales, the next use measures.
            self._health.forget()
            is_shown = quantizer._gauge is quantizer.fitted_step and step.shape == quantizer.fitted_step.shape
            if is_shown and weight is not None and f"{prefix}weight" in state_dict:
                self._health.remember(filters_of(self, weight), step)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_health" not in state:  # a pickle of the first release
            self._health, self.saw_input = Health(type(self).__name__), self.saw_input.float()

    def _note_weight(self, weight: Tensor) -> None:
        """Track the weight in use, since a parametrization or a mask can come or go at any time after `quantize`."""
        if self.training:
            is_masked = pruning_mask(self) is not None and weight is self.__dict__.get("weight")
            if is_masked or weight is self.parameter():
                self.computed_weight = None
            elif self.computed_weight is not None or self.parameter() is None:
                self.computed_weight = weight.detach()
        if not self.weight_quantizer or torch.compiler.is_compiling():
            return
        with fixed_order.suspended():
            filters, step = self.weight_filters(weight), self.weight_quantizer._gauge
            if self.training:
                self._health.before_training(filters, step)
            elif on_host(weight):
                self._health.check_scales(filters, step)

    def _used_terms(self, weight: Tensor) -> list[Term]:
        """Return `weight_terms` for a forward pass."""

        def quantize() -> list[Term]:
            if not is_transformed():
                self._note_weight(weight)
            return self.weight_terms(weight)

        quantizer = self.weight_quantizer
        is_lasting = not self.training and on_host(weight) and pruning_mask(self) is None
        if quantizer and is_lasting and remembered.can_remember(weight, quantizer):
            return remembered.remembered(self, weight, quantizer, quantize)
        return quantize()

    def _input_terms(self, x: Tensor, weight: Tensor, gain: float) -> tuple[list[Term], Tensor | None]:
        """Return the input's terms, and what each token's are then multiplied by if it has a scale of its own."""
        quantizer = self.input_quantizer
        if not quantizer:
            return [Term(x, weight.new_ones(()))], None
        if not quantizer.token_measure:
            return quantizer._terms(x, gain), None
        values, sizes, standard = tokens.standardized(x, quantizer)
        return [Term(codes, scale / standard) for codes, scale in quantizer._terms(values)], sizes

    def _training_product(self, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product) -> Tensor:
        quantizer, filters = self.input_quantizer, _merged(product.part_of(self._used_terms(weight)))
        by_token = bool(quantizer and quantizer.token_measure)
        gain = self.dropout_gain if quantizer and not by_token else 1.0
        if quantizer and tokens.only_rounds(quantizer):
            inputs = Term(tokens.rounded(x, quantizer), weight.new_ones(()))
        else:
            terms, sizes = self._input_terms(x, weight, gain)
            inputs = _merged(terms)
            if sizes is not None:
                inputs = Term(inputs.codes * (sizes * inputs.scale), weight.new_ones(()))
        if not is_transformed():
            self.saw_input.add_((inputs.codes[:1] if x.dim() > 1 else inputs.codes).any())
        if by_token and x.numel() >= x.shape[-1] ** 2:  # then the weights are fewer than the outputs
            scaled_filters = (filters.codes * filters.scale).to(weight.dtype)
            return torch.ops.aten.linear(inputs.codes.to(weight.dtype), scaled_filters, bias)
        filters = Term(_laid_out(filters.codes, weight), filters.scale)
        return with_bias(scaled_sum(inputs, filters, gain, weight, product), bias, weight)

    def _looked_up(self, indices: Tensor, weight: Tensor, product: Lookup) -> Tensor:
        quantizer = self.weight_quantizer
        is_plain = type(quantizer) is Quantizer and quantizer.levels not in _WITHOUT_ZERO and pruning_mask(self) is None
        if quantizer and is_plain and indices.numel() < len(weight):  # only the rows that are asked for
            if self.training and not is_transformed():
                self._note_weight(weight)
            scales = quantizer.step.expand(len(weight), 1)[indices.flatten()]
            codes = quantizer.stair(product.sums(indices.flatten(), weight), scales)
            return ((codes + 0.0) * scales).view(*indices.shape, weight.shape[1])
        rows = (
            (product.sums(indices, codes) + 0.0) * scale.expand(len(codes), 1)[indices]
            for codes, scale in self._used_terms(weight)
        )
        return reduce(torch.add, rows)

    def _largest_product(self) -> int:
        assert self.weight_quantizer is not None
        assert self.input_quantizer is not None
        return self.weight_quantizer.grid.high * self.input_quantizer.grid.high

    def _exact_product(self, x: Term, filters: Term, weight: Tensor, product: Product) -> Tensor:
        wide = torch.promote_types(filters.codes.dtype, torch.float32)
        inputs, codes = x.codes.to(wide), _laid_out(filters.codes.to(wide), weight)
        if not (self.weight_quantizer and self.input_quantizer):
            sums = product.sums(inputs, codes)
        elif on_host(x.codes) and self._outgrows_float32(codes):
            sums = reduce(torch.add, (_whole(part).to(wide) for part in self._wide_sums(inputs, codes, product)))
        else:
            sums = _whole(product.sums(inputs, codes))
        return scaled(sums, filters.scale * x.scale, codes)

    def _outgrows_float32(self, codes: Tensor) -> bool:
        assert self.input_quantizer is not None
        if fits_float32(codes.shape[1:].numel() * self._largest_product()):
            return False
        largest_norm = codes.detach().abs().flatten(1).sum(dim=1, dtype=torch.float64).max().item()
        return not fits_float32(largest_norm * self.input_quantizer.grid.high)

    def _wide_sums(self, x: Tensor, codes: Tensor, product: Product) -> Iterator[Tensor]:
        axis = x.dim() + 1 - codes.dim()
        for part in self.summed_channels(codes):
            channels = x.unflatten(axis, (product.groups, -1)).narrow(axis + 1, part.start, len(part))
            yield product.sums(
                channels.flatten(axis, axis + 1).double(), codes.narrow(1, part.start, len(part)).double()
            )


def filters_of(layer: nn.Module, weight: Tensor) -> Tensor:
    """Return a layer's weight with the output channels first. Applied twice, it gives the weight back."""
    if isinstance(layer, nn.ConvTranspose1d | nn.ConvTranspose2d | TransposedLinear):
        return swap_channels(weight, layer.groups)
    return weight


@contextmanager
def changing_filters(layer: nn.Module, weight: Tensor) -> Iterator[Tensor]:
    """Give a weight's filters to be changed in place, and put the changes into the weight."""
    filters = filters_of(layer, weight)
    if filters is weight:
        yield weight
        return
    filters = filters.detach().clone(memory_format=torch.contiguous_format)
    filters.grad = None if weight.grad is None else filters_of(layer, weight.grad).contiguous()
    yield filters
    weight.detach().copy_(filters_of(layer, filters))


def pruning_mask(layer: nn.Module) -> Tensor | None:
    """Return the buffer `weight_mask` of a pruned layer, which is zero where a weight is held at zero."""
    return layer._buffers.get("weight_mask")


def input_gains(layer: nn.Module) -> Tensor | None:
    """Return what each channel of an equalized layer's input is multiplied by. Its weights are smaller by as much."""
    return layer._buffers.get(_GAINS)


def set_input_gains(layer: nn.Module, gains: Tensor | None) -> None:
    """Give a layer gains that broadcast against its input, or take them away."""
    if gains is None:
        layer._buffers.pop(_GAINS, None)
    else:
        layer.register_buffer(_GAINS, gains)


@contextmanager
def diverted(layer: QuantLayer, function: Callable[..., Tensor]) -> Iterator[None]:
    """Have a layer call `function(layer, x, weight, bias, product)` in place of its `quantized_product`."""
    layer.quantized_product = partial(function, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        del layer.quantized_product


def _merged(terms: list[Term]) -> Term:
    """Return several terms as one. Products are linear, so training needs only one however many terms there are."""
    if len(terms) == 1:
        return terms[0]
    return Term(reduce(torch.add, (codes * scale for codes, scale in terms)), terms[0].scale.new_ones(()))


def _laid_out(codes: Tensor, weight: Tensor) -> Tensor:
    """Restore channels-last. Pointwise operations drop it from one-channel filters, and the output would follow."""
    is_last = codes.dim() == 4 and weight.stride(1) == 1 < weight.stride(2)
    return codes.to(memory_format=torch.channels_last) if is_last else codes


def _whole(sums: Tensor) -> Tensor:
    """Round sums in place, without -0, and keep the gradient. Winograd and FFT convolutions are inexact on integers."""
    sums.detach().round_().add_(0.0)
    return sums


class _Plain(QuantLayer):
    """A layer of one of torch's own classes, whose forward pass is known."""

    @property
    def mask(self) -> Tensor | None:
        """The buffer `weight_mask` of a pruned layer, which is False where a weight is held at zero."""
        return pruning_mask(self)


class QuantLinear(_Plain, nn.Linear):
    """A quantized `nn.Linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return self.quantized_product(input, self.weight, self.bias, Product())


class _PlainConv(_Plain):
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            product = Convolution(self.groups, self.stride, self.padding, self.dilation)
        else:
            border = self._reversed_padding_repeated_twice, self.padding_mode
            product = Convolution(self.groups, self.stride, (0,), self.dilation, border)
        return self.quantized_product(input, weight, bias, product)


class QuantConv1d(_PlainConv, nn.Conv1d):
    """A quantized `nn.Conv1d`. Zero padding adds nothing to a sum, even where the input is binary."""


class QuantConv2d(_PlainConv, nn.Conv2d):
    """A quantized `nn.Conv2d`. Zero padding adds nothing to a sum, even where the input is binary."""
