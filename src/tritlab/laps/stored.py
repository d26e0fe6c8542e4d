"""What the file of a perception model must hold before it is used. Its checksum alone proves nothing."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from tritlab.errors import InputError
from tritlab.laps.channels import Layout
from tritlab.laps.network import Network
from tritlab.laps.scales import Scale
from tritlab.laps.stages import WINDOW
from tritlab.laps.tracks import POINTS
from tritlab.laps.training import Preset
from tritlab.records import Record

_MAX_NAMES = 4096  # kinds of score, and values of one score
_MAX_ENTRIES = 2**24  # of the matrices that the names alone give rise to


class _Method(Record):
    method: str
    right: int
    laps: int
    accuracy: float
    interval: tuple[float, float]


class _GradedMethod(_Method):
    error: float
    error_interval: tuple[float, float]


class _Finding(Record):
    channel: str
    where: str
    direction: str
    share: float


class _Saliency(Record):
    mean: float
    std: float
    folds: list[float]


class _Validation(Record):
    methods: list[_GradedMethod] | list[_Method] = Field(min_length=1)
    better_than_chance: bool
    p_value: float
    too_few: bool = False
    least_shift: float | None = None
    findings: list[_Finding]
    saliency: dict[str, _Saliency]
    thesis_saliency: dict[str, _Saliency]


class _Cutting(Record, extra="forbid"):
    lap: str | None = None
    time: str | None = None
    distance: str | None = None
    lap_length: float | None = None
    line: str | None = None


class _Notes(Record):
    cutting: _Cutting = _Cutting()
    validation: dict[str, _Validation] = {}


class _Body(Record):
    layout: Layout
    scales: Annotated[list[Scale], Field(min_length=1)]
    dimension: Annotated[int, Field(ge=1)]
    single: bool
    offsets: dict[str, dict[str, float]] = {}  # by kind of score and driver. Format 1 lacks them
    notes: _Notes


def check_limits(layout: Layout, scales: Sequence[Scale]) -> None:
    """Refuse a model that no file may hold. None of this depends on its training."""
    if len(layout.channels) * len(layout.controls) > _MAX_ENTRIES:
        raise InputError(
            f"a model's file cannot hold {len(layout.controls):,} controls among {len(layout.channels):,} channels: "
            f"their product is past the limit of {_MAX_ENTRIES:,}. Name fewer with --control."
        )
    if len(scales) > _MAX_NAMES:
        raise InputError(
            f"{len(scales):,} kinds of score are past the limit of {_MAX_NAMES:,} in a model's file. "
            "Name fewer with --score."
        )
    most = max(scales, key=lambda scale: len(scale.values))
    entries = sum(len(scale.values) ** (1 if scale.ordered else 2) for scale in scales)
    if len(most.values) > _MAX_NAMES or entries > _MAX_ENTRIES:
        raise InputError(
            f"the scores have too many values for a model's file: {most.name!r} has {len(most.values):,}, and the "
            f"limit is {_MAX_NAMES:,}. Round or group them."
        )


def rebuild(
    body: Mapping[str, Any], tensors: Mapping[str, np.ndarray], preset: Preset
) -> tuple[Layout, list[Scale], Network]:
    """Return a file's model, or raise `ValueError`. Nothing is allocated for a shape that the file does not fill."""
    known = _Body.model_validate_json(json.dumps(body))
    layout, scales, track = known.layout, known.scales, known.layout.track
    check_limits(layout, scales)
    if not len(layout.units) == len(layout.channels) == len(tensors["mean"]) or not layout.states:
        raise ValueError("its channels do not fit together")
    if layout.waypoints < 2 * WINDOW or layout.waypoints % WINDOW:
        raise ValueError("its waypoints are not whole windows")
    if np.array(track.path).shape not in ((), (POINTS, 2)) or np.array(track.speeds).shape not in ((), (POINTS,)):
        raise ValueError("its track has the wrong number of points")
    for scale in scales:
        is_of_one_kind = any(all(isinstance(value, kind) for value in scale.values) for kind in (str, int | float))
        if not is_of_one_kind or len(scale.values) < 2 or not np.isfinite(scale.points).all():
            raise ValueError("a score's values are not two or more numbers, or words")
    with torch.device("meta"):
        shapes = {
            name: part.shape for name, part in Network(layout, scales, known.dimension, preset).state_dict().items()
        }
    if shapes != {name: part.shape for name, part in tensors.items()}:
        raise ValueError("its tensors do not fit its description")
    if not all(np.isfinite(part).all() for part in tensors.values()):
        raise ValueError("it holds NaN or infinity")
    with torch.random.fork_rng(devices=[]):
        network = Network(layout, scales, known.dimension, preset)
    network.load_state_dict({name: torch.tensor(part) for name, part in tensors.items()})
    return layout, scales, network
