"""Data augmentation. The teacher gives the target for the changed input, so a change need not keep its class."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tritlab.quant.example import Example, tensors_in

_LEAST_SIDE, _LEAST_AREA, _ASPECT = 16, 0.1, 4 / 3
_SWAPPED = 0.3  # the mean share of tokens that are replaced
_IDS = "input_ids"


def varied(batch: Example, vocabulary: int, random: np.random.Generator) -> Example:
    """Return images cropped and mirrored, or text with some tokens replaced from the whole vocabulary."""
    tensors = list(tensors_in(batch))
    if isinstance(batch, Mapping) and _IDS in batch and vocabulary:
        return {**batch, _IDS: _swapped(batch[_IDS], vocabulary, random)}
    x = tensors[0]
    is_image = x.dim() == 4 and x.is_floating_point() and x.shape[1] <= 4
    if len(tensors) > 1 or not is_image or min(x.shape[2:]) < _LEAST_SIDE:
        return batch
    changed = torch.cat([_cropped(image[None], random) for image in x])
    if isinstance(batch, Mapping):
        return {key: changed if value is x else value for key, value in batch.items()}
    return tuple(changed if part is x else part for part in batch) if isinstance(batch, tuple) else changed


def _swapped(ids: Tensor, vocabulary: int, random: np.random.Generator) -> Tensor:
    is_swapped = random.random(ids.shape) < _SWAPPED * random.uniform(0, 2, (*ids.shape[:-1], 1))
    is_swapped[..., [0, -1]] = False  # which mark a text's ends
    others = torch.from_numpy(random.integers(vocabulary, size=ids.shape)).to(ids)
    return torch.where(torch.from_numpy(is_swapped).to(ids.device), others, ids)


def _cropped(image: Tensor, random: np.random.Generator) -> Tensor:
    """Crop an image at random. Half are only shifted, since enlarging blurs them and real inputs are sharp."""
    whole = np.array(image.shape[2:])
    if random.random() < 0.5:
        margin = int(whole.min()) // 8
        image, sides = functional.pad(image, (margin,) * 4, "reflect"), whole
    else:
        stretch = _ASPECT ** (random.uniform(-0.5, 0.5) * np.array([1, -1]))
        sides = np.minimum(whole * stretch * random.uniform(_LEAST_AREA, 1) ** 0.5, whole).astype(int)
    top, left = random.integers(np.array(image.shape[2:]) - sides + 1)
    part = image[:, :, top : top + sides[0], left : left + sides[1]]
    part = functional.interpolate(part, whole.tolist(), mode="bicubic") if (sides != whole).any() else part
    return part.flip(3) if random.random() < 0.5 else part
