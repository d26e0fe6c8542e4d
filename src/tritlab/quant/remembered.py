"""A layer's quantized weights, kept between calls in eval mode. On few tokens, quantizing costs more than the sums."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from xxhash import xxh3_128

from tritlab.quant.quantizer import Quantizer, Term

_kept: WeakKeyDictionary[nn.Module, tuple[bytes, Tensor]] = WeakKeyDictionary()


def can_remember(weight: Tensor, quantizer: Quantizer | None) -> bool:
    """Tell whether the quantized weights follow from the weight, the scales and the levels, and need no gradient."""
    if type(quantizer) is not Quantizer or type(weight) not in (Tensor, nn.Parameter):
        return False
    needs_gradient = torch.is_grad_enabled() and (weight.requires_grad or quantizer.step.requires_grad)
    return weight.dim() == 2 and weight.dtype == torch.float32 and weight.is_contiguous() and not needs_gradient


def remembered(
    layer: nn.Module, weight: Tensor, quantizer: Quantizer, quantize: Callable[[], list[Term]]
) -> list[Term]:
    """Return `quantize()`, from the cache if it can. The key hashes the values: a write to `.data` leaves no trace."""
    digest = xxh3_128(repr((weight.shape, quantizer.grid)).encode())
    for part in weight, quantizer.step.contiguous():
        digest.update(part.detach().numpy().data)
    key, codes = _kept.get(layer, (None, None))
    if key == digest.digest() and codes is not None:
        return [Term(codes.float(), quantizer.step)]
    terms = quantize()
    if not terms[0].codes.isnan().any():
        _kept[layer] = digest.digest(), terms[0].codes.to(torch.int8)
    return terms


def forget(layer: nn.Module) -> None:
    _kept.pop(layer, None)
