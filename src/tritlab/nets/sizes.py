"""The check of the arguments that all networks share."""

from collections.abc import Sequence

from tritlab.errors import InputError


def check_sizes(input_shape: Sequence[int], *counts: int, images: bool = True, dropout: float = 0.0) -> None:
    """Refuse sizes below 1, a dropout that is no probability, and for a network of `images` any other input."""
    if min(*input_shape, *counts) < 1:
        raise InputError("a network's width, classes and input sizes must all be 1 or more.")
    if images and len(input_shape) != 3:
        raise InputError(f"this network takes images, as (channels, height, width), not {tuple(input_shape)}.")
    if not 0 <= dropout < 1:
        raise InputError(f"dropout must be from 0 to below 1, not {dropout}.")


def check_widths(widths: Sequence[int], required: Sequence[bool]) -> None:
    """Refuse a list of another length, and a width of 0 for a layer that cannot be left out."""
    if len(widths) != len(required) or not all(type(width) is int for width in widths):
        raise InputError(f"widths must be {len(required)} whole numbers, not {widths!r}.")
    for place, (width, is_required) in enumerate(zip(widths, required, strict=True)):
        least = 1 if is_required else 0
        if width < least:
            raise InputError(f"entry {place + 1} of widths must be {least} or more, not {width}.")
