import pytest
import torch

from tritlab.lab.augment import augment, augment_sounds, colour_axes, moved_maps
from tritlab.lab.settings import Augment
from tritlab.lab.tasks.box_losses import moved_boxes


def offsets(settings):
    """Return where a dot 10 pixels right of the centre of a wide image lands, as (down, right) from that centre."""
    x = torch.zeros(400, 1, 31, 61)
    x[:, 0, 15, 40] = 1
    y = augment(x, settings)[0][:, 0]
    y = y / y.sum((1, 2), keepdim=True)
    return y.sum(2) @ torch.arange(31.0) - 15, y.sum(1) @ torch.arange(61.0) - 30


def test_a_shift_is_in_pixels():
    down, right = offsets(Augment(shift=2))
    assert (down.abs().max(), (right - 10).abs().max()) == pytest.approx((2, 2), abs=0.05)


def test_a_turn_is_in_degrees_and_keeps_distances():
    down, right = offsets(Augment(rotate=30))
    assert torch.atan2(down, right).rad2deg().abs().max() == pytest.approx(30, abs=1)
    torch.testing.assert_close(torch.hypot(down, right), torch.full((400,), 10.0), atol=0.2, rtol=0)


def test_a_zoom_is_a_fraction():
    _, right = offsets(Augment(zoom=0.2))
    assert (right.min(), right.max()) == pytest.approx((8, 12), abs=0.2)


def test_padding_moves_by_whole_pixels_and_a_flip_mirrors_half():
    down, right = offsets(Augment(pad=4))
    assert set(down.tolist()) == set((right - 10).tolist()) == set(range(-4, 5))
    _, right = offsets(Augment(flip=True))
    assert set(right.tolist()) == {-10, 10}
    assert (right > 0).float().mean() == pytest.approx(0.5, abs=0.08)


def test_a_random_part_stays_inside_the_image_and_is_large_enough():
    ramps = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, 64)] * 2, indexing="ij")).expand(300, -1, -1, -1)
    inner = augment(ramps + 1, Augment(area=0.3))[0][:, :, 1:-1, 1:-1]
    assert inner.min() >= 1
    area = (inner.amax((2, 3)) - inner.amin((2, 3))).prod(1) * (63 / 61) ** 2
    assert (area.min(), area.max()) == pytest.approx((0.3, 1), abs=0.05)


@pytest.mark.parametrize("kind", ["brightness", "contrast", "saturation"])
def test_colour_jitter_moves_along_the_line_from_a_plainer_image(kind):
    x = (torch.rand(1, 3, 4, 4) * 50 + 80).expand(500, -1, -1, -1)
    grey = 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]
    plain = {"brightness": 0, "contrast": grey.mean(), "saturation": grey}[kind]
    y, _ = augment(x, Augment(**{kind: 0.4}))
    factor = ((y - plain) * (x - plain)).sum((1, 2, 3), keepdim=True) / (x - plain)[0].square().sum()
    torch.testing.assert_close(y, plain + factor * (x - plain), atol=1e-3, rtol=0)
    assert (factor.min(), factor.max()) == pytest.approx((0.6, 1.4), abs=0.02)


def test_lighting_follows_the_principal_colour_by_its_eigenvalue():
    direction = torch.tensor([0.6, 0.8, 0.0])
    x = 128 + 51 * torch.randn(2000, 1, 2, 2) * direction.view(3, 1, 1)  # a variance of 0.04, on pixels from 0 to 1
    shift = (augment(x, Augment(lighting=0.1), 255, colour_axes(x))[0] - x)[:, :, 0, 0] / 255
    torch.testing.assert_close(shift, (shift @ direction)[:, None] * direction, atol=1e-6, rtol=0)
    assert (shift @ direction).std() == pytest.approx(0.1 * 0.04, rel=0.1)


MOVES = [{"flip": True}, {"pad": 4}, {"shift": 3, "zoom": 0.2}, {"area": 0.8}, {"rotate": 20}]


@pytest.mark.parametrize("settings", [*MOVES, {key: value for each in MOVES for key, value in each.items()}], ids=str)
def test_masks_and_boxes_follow_their_images(settings):
    x = torch.zeros(50, 1, 60, 100)
    x[:, :, 20:34, 30:60] = 1
    moved, moves = augment(x, Augment(**settings))
    masks = moved_maps(x[:, 0].byte(), moves, outside=255)
    assert ((masks == 1) != (moved[:, 0] > 0.5)).float().mean() < 0.002
    assert not moved[:, 0][masks == 255].any()
    boxes = moved_boxes(torch.tensor([[[2, 0.3, 20 / 60, 0.6, 34 / 60, 0]]]).repeat(50, 1, 1), moves)
    for mask, (box,) in zip(masks, boxes, strict=True):
        down, across = (mask == 1).nonzero().T
        around = torch.stack([across.min(), down.min(), across.max() + 1, down.max() + 1]).float()
        torch.testing.assert_close(box[1:5] * torch.tensor([100, 60] * 2), around, atol=1.6, rtol=0)
        assert (box[0], box[5]) == (2, 0)


def test_a_box_that_mostly_leaves_the_image_is_optional_and_one_that_leaves_it_is_gone():
    moves = torch.tensor([[[1.0, 0, 1], [0, 1, 0]]])  # to the left by half of the width
    boxes = torch.tensor([[[0, left, 0.2, left + 0.2, 0.4, 0] for left in (0.6, 0.33, 0.1)]])
    moved = moved_boxes(boxes, moves)[0]
    assert (moved[:, 0].tolist(), moved[:2, 5].tolist()) == ([0, 0, -1], [0, 1])


def test_a_sound_is_shifted_in_milliseconds():
    x = torch.zeros(400, 1001)
    x[:, 500] = 1
    moved = augment_sounds(x, Augment(shift=10), rate=8000)
    assert moved.amax(1).min() == 1
    assert (moved.argmax(1) - 500).abs().max() == pytest.approx(80, abs=2)
