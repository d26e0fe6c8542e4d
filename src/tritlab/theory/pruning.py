"""`prune`: from a trained model to a sparse one."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from tritlab.errors import InputError, unknown
from tritlab.quant.choices import matching
from tritlab.quant.example import evaluating, module_names
from tritlab.quant.layers import QuantLayer
from tritlab.quant.survey import survey
from tritlab.theory import layerwise
from tritlab.theory.arguments import positive
from tritlab.theory.masks import kept, set_mask
from tritlab.theory.subject import subject
from tritlab.theory.surgeon import prune_exactly

METHODS = ("layerwise", "exact", "magnitude")


@torch.inference_mode(False)
def prune(
    model: nn.Module,
    x: Tensor | np.ndarray,
    sparsity: float,
    *,
    method: str = "layerwise",
    damping: float = 0.01,
    keep_dense: Iterable[str] = (),
) -> nn.Module:
    """Return a copy of `model` with a share of its Conv1d, Conv2d and Linear weights masked to zero.

    Args:
        model: a trained float model. It is left as it is. In the copy, pruned weights get no gradient.
        x: real inputs, on which the outputs are to change least. No labels are needed.
        sparsity: the share of those layers' weights that is pruned afterwards, from 0 to 1.
        method: Optimal Brain Surgeon, "layerwise" or "exact"; or "magnitude", which drops the smallest weights.
        damping: what is added to the Hessian's diagonal, as a share of it.
        keep_dense: glob patterns of modules whose layers are not pruned, and not counted.
    """
    if method not in METHODS:
        raise unknown("pruning method", method, METHODS)
    if positive("sparsity", sparsity, or_zero=True) > 1:
        raise InputError(f"sparsity is a share from 0 to 1, such as 0.8, not {sparsity}.")
    damping = positive("damping", damping, or_zero=True)
    model, batch = subject(model, x)
    home = batch.device
    moves = home.type == "mps" and method != "magnitude"  # the surgeon works in float64, which MPS lacks
    if moves:
        model, batch = model.cpu(), batch.cpu()
    layers = _prunable(model, batch[:2], keep_dense)
    total = sum(kept(layer).numel() for layer in layers)
    left = sum(int(kept(layer).sum()) for layer in layers)
    keep = total - round(sparsity * total)
    if keep > left:
        raise InputError(f"{1 - left / total:.1%} of the weights are pruned already, and none can be brought back.")
    with evaluating(model):
        if method == "exact":
            prune_exactly(model, layers, batch, left - keep, damping)
        elif method == "layerwise":
            moments = layerwise.measure(model, layers, batch, damping)
            scores = {layer: layerwise.saliencies(layer, moments[layer]) for layer in layers}
            for layer, mask in highest(scores, keep).items():
                layerwise.cut(layer, moments[layer], mask)
        else:
            for layer, mask in highest({layer: layer.get_parameter("weight").abs() for layer in layers}, keep).items():
                set_mask(layer, mask)
    return model.to(home) if moves else model


def highest(scores: Mapping[nn.Module, Tensor], count: int) -> dict[nn.Module, Tensor]:
    """Return the masks that keep the `count` weights of highest score, of those not yet pruned."""
    flat = torch.cat([score.detach().where(kept(layer), -1).flatten() for layer, score in scores.items()])
    chosen = torch.zeros_like(flat, dtype=torch.bool).index_fill_(0, flat.topk(count, sorted=False).indices, True)
    parts = chosen.split([score.numel() for score in scores.values()])
    return {layer: part.view(score.shape) for (layer, score), part in zip(scores.items(), parts, strict=True)}


def _prunable(model: nn.Module, batch: Tensor, keep_dense: Iterable[str]) -> list[nn.Module]:
    if any(isinstance(module, QuantLayer) for module in model.modules()):
        raise InputError("this model is quantized. Prune the float model first, and then quantize it.")
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise InputError("the model's parameters hold NaN or infinity.")
    dense, found, names = matching(model, keep_dense, "keep_dense"), survey(model, batch), module_names(model)
    kinds = nn.Linear, nn.Conv1d, nn.Conv2d
    reached = [layer for layer in found.origins if isinstance(layer, kinds)]
    uses = Counter(id(found.weights[layer]) for layer in reached)
    refused: dict[nn.Module, str] = {
        layer: "it shares its weight" for layer in reached if uses[id(found.weights[layer])] > 1
    }
    for layer in reached:
        if type(layer) not in kinds:
            refused[layer] = f"{type(layer).__name__} is a subclass, which may use its weight in its own way"
        elif not isinstance(layer.weight, nn.Parameter):
            refused[layer] = "a hook computes its weight"
    refused |= {layer: reason for layer, reason in found.refused.items() if isinstance(layer, kinds)}
    if surprises := [f"{names[layer]} ({reason})" for layer, reason in refused.items() if layer not in dense]:
        warnings.warn(f"left dense: {'; '.join(surprises)}.", stacklevel=3)
    layers: list[nn.Module] = [layer for layer in reached if layer not in dense and layer not in refused]
    if not layers:
        raise InputError("the examples reach no Conv1d, Conv2d or Linear layer that can be pruned.")
    return layers
