from typing import Any

import numpy as np

class Prepared: ...

def backends() -> list[str]:
    """Return the C backends that this processor can run, slowest first."""

def kernel_table(backend: str, /) -> list[str]:
    """Return the names of a backend's kernels."""

def prepare(plan: Any, sizes: list[int], inputs: int, backend: str, threads: int, /) -> Prepared:
    """Choose kernels for a `tl_plan`, and repack the weights for them. `sizes` holds each port's elements."""

def facts(prepared: Prepared, /) -> list[tuple[str, int, int, int, int, int, bool, int, int, bool, int, int]]:
    """Return each step's `tl_facts`."""

def run(
    prepared: Prepared,
    ports: tuple[np.ndarray, ...],
    count: int,
    length: int,
    threads: int,
    pages: int = ...,
    past: int = ...,
    seconds: np.ndarray = ...,
    /,
) -> bool | None:
    """Fill the outputs, and return whether all values were in range; or None if C cannot read an input as it lies.

    A decoder's plan needs `pages`, which is the address of its cache's list of them, and the `past` tokens in those.
    """

def swap_float_mode(mode: int, /) -> int:
    """Set this thread's rounding and flushing, of which 0 is the default, and return what they were."""
