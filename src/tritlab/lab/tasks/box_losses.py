"""Training a detector: assigning the places of its output grid to the true boxes, and the loss.

Places near a box's centre are assigned to it, as in FCOS (Tian et al., 2019). A score learns the IoU of its place's box
with the truth, by the quality focal loss (Li et al., 2020), so that the best-placed box of an object ranks first.
"""

import torch
from torch import Tensor
from torch.nn import functional

from tritlab.data.boxes import CLASS, CORNERS, OPTIONAL

_REACH_CELLS, _REACH_SHARE = 1.5, 0.15  # from a box's centre: the larger of so many cells, and this share of its side
_BOX_WEIGHT = 2.0
_LEAST_VISIBLE = 0.3  # of a moved box's area. With less it is optional


def loss(outputs: Tensor, y: Tensor) -> Tensor:
    """Return the total loss, divided by the number of places that are assigned to a box."""
    logits, corners = _by_place(outputs)
    owners, is_owned, is_optional = _assign(y, *outputs.shape[2:])
    owned = y.gather(1, owners[:, :, None].expand(-1, -1, y.shape[2]))
    overlap, generalized = _overlaps(corners, owned[:, :, CORNERS])
    is_class = owned[:, :, CLASS, None] == torch.arange(logits.shape[2], device=y.device)
    wanted = is_class * (overlap.detach() * is_owned)[:, :, None]
    return _total(logits, wanted, is_owned | ~is_optional, generalized, is_owned)


def divergence(outputs: Tensor, taught: Tensor) -> Tensor:
    """Return the same loss against a teacher's scores, and against its boxes where it sees an object."""
    (logits, corners), (their_logits, their_corners) = _by_place(outputs), _by_place(taught)
    wanted = their_logits.sigmoid()
    return _total(logits, wanted, wanted.new_ones(()), _overlaps(corners, their_corners)[1], wanted.amax(2))


def moved_boxes(y: Tensor, moves: Tensor) -> Tensor:
    """Return the boxes around the moved ones, cut to the image. `moves` map the new image's places to the old."""
    (a, b, right), (c, d, down) = (row.unbind(1) for row in moves[:, :, :, None].unbind(1))
    left, top, far, bottom = (2 * y[:, :, CORNERS] - 1).unbind(2)
    across, along = (left + far) / 2 - right, (top + bottom) / 2 - down
    width, height, determinant = (far - left)[:, :, None], (bottom - top)[:, :, None], (a * d - b * c)[:, :, None]
    centres = torch.stack([d * across - b * along, a * along - c * across], 2) / determinant
    sides = (torch.stack([d, c], 2).abs() * width + torch.stack([b, a], 2).abs() * height) / determinant.abs()
    corners = ((torch.cat([centres - sides / 2, centres + sides / 2], 2) + 1) / 2).clamp(0, 1)
    visible = _area(corners) / (sides.prod(2) / 4).clamp(min=1e-12)
    classes = y[:, :, CLASS].where(visible > 0, -1)
    is_optional = y[:, :, OPTIONAL].maximum((visible < _LEAST_VISIBLE).float())
    return torch.cat([classes[:, :, None], corners, is_optional[:, :, None]], 2)


def _by_place(outputs: Tensor) -> tuple[Tensor, Tensor]:
    places = outputs.flatten(2).transpose(1, 2)
    return places[:, :, :-4], places[:, :, -4:]


def _total(logits: Tensor, wanted: Tensor, counts: Tensor, generalized: Tensor, weights: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    focal = ((logits.sigmoid() - wanted).square() * entropy).sum(2) * counts
    return (focal.sum() + _BOX_WEIGHT * ((1 - generalized) * weights).sum()) / weights.sum().clamp(min=1)


@torch.no_grad()
def _assign(y: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each place's nearest box, whether it is assigned to that one, and whether it lies in an optional one."""
    cells = y.new_tensor([columns, rows])
    sides = (torch.arange(count, device=y.device) + 0.5 for count in (columns, rows))
    places = torch.stack(torch.meshgrid(*sides, indexing="xy"), 2).view(1, -1, 1, 2)
    low, high = (ends[:, None] * cells for ends in y[:, :, CORNERS].chunk(2, dim=2))
    offsets, halves = (places - (low + high) / 2).abs(), (high - low) / 2
    reach = (2 * _REACH_SHARE * halves).clamp(min=_REACH_CELLS).minimum(halves).clamp(min=0.5)
    is_box, is_optional = y[:, None, :, CLASS] >= 0, y[:, None, :, OPTIONAL] > 0
    is_near = (offsets <= reach).all(3) & is_box & ~is_optional
    owners = offsets.square().sum(3).where(is_near, torch.inf).argmin(2)
    return owners, is_near.any(2), ((offsets <= halves).all(3) & is_box & is_optional).any(2)


def _area(corners: Tensor) -> Tensor:
    width, height = (corners[..., 2:] - corners[..., :2]).clamp(min=0).unbind(-1)
    return width * height


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the intersection over the union, and the generalized form of Rezatofighi et al. (2019)."""
    low, high = first.minimum(second), first.maximum(second)
    shared = _area(torch.cat([high[..., :2], low[..., 2:]], -1))
    hull = _area(torch.cat([low[..., :2], high[..., 2:]], -1)).clamp(min=1e-12)
    union = (_area(first) + _area(second) - shared).clamp(min=1e-12)
    return shared / union, shared / union - (hull - union) / hull
