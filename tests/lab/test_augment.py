import pytest
import torch

from tritlab.lab.augment import augment
from tritlab.lab.recipe import Augment


def offsets(settings):
    """Return where a dot 10 pixels right of the centre of a wide image lands, as (down, right) from that centre."""
    x = torch.zeros(400, 1, 31, 61)
    x[:, 0, 15, 40] = 1
    y = augment(x, settings)[:, 0]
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
