"""`compress` and `sensitivity`, and the order of their stages."""

import math
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from tritlab import disk
from tritlab.compression import budget, costs, fitting, precisions, students
from tritlab.compression.agreement import Agreement, agreement
from tritlab.compression.checkpoint import Checkpoint
from tritlab.compression.distilling import Distiller, usual_steps
from tritlab.compression.running import fast_products, layers_of
from tritlab.compression.samples import Samples
from tritlab.compression.subject import Subject
from tritlab.errors import InputError, memory_errors, unknown
from tritlab.progress import OnProgress, part_of, showing_progress
from tritlab.quant.copying import copy_model
from tritlab.quant.levels import LEVELS

if TYPE_CHECKING:
    import pandas as pd

_SAVE_SECONDS, _USUAL_CONTEXT = 60, 1024
_MEASURED = 0.3  # the share of measuring in the time before distilling
_ROUNDED = 0.25  # the share of the time before distilling in the whole

_out_of_memory = memory_errors("Give smaller or fewer inputs, or close other programs.")


@contextmanager
def _in_float32() -> Iterator[None]:
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def compress(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    bits: float = 3.5,
    steps: int | None = None,
    activations: str = "auto",
    checkpoint: disk.StrPath | None = None,
    progress: bool = True,
) -> nn.Module:
    """Return a quantized copy of a trained model, in eval mode, that gives nearly its outputs. It needs no labels.

    This is post-training quantization (PTQ). Each layer gets the precision that its measured sensitivity calls for. The
    weights are rounded with second-order error feedback, and the result is distilled from the model. A warning tells if
    it is poor on held-out inputs.

    Args:
        model: A float model, or a quantized one whose precision is to be lowered. It is left as it is.
        batches: Calibration inputs, such as a DataLoader, ideally some hundreds or more. A batch is a tensor, a tuple
            or a dict. Items beyond the model's required inputs, such as labels, are ignored.
        bits: The most that the whole compiled file may take, in bits for each of the float model's parameters.
        steps: The optimizer steps of distillation, or 0 for none. The default is a fixed amount of work, about 15
            minutes on one core.
        activations: "auto" chooses 4, 6 or 8 bits for each layer. Levels such as "ternary" hold for all layers but
            those that read the data.
        checkpoint: A file that keeps the work so far. The same call resumes from it, and gives the same result.
        progress: Show a bar on standard error, or a line each minute if that is no terminal.
    """
    settings = Settings(bits, steps, activations)
    with showing_progress(progress) as show:
        outcome = carry_out(model, batches, settings, None if checkpoint is None else Path(checkpoint), show)
    if outcome.agreement.is_poor:
        warnings.warn(outcome.agreement.verdict(), stacklevel=2)
    return outcome.model


@_out_of_memory
@torch.inference_mode(False)
@_in_float32()
def sensitivity(model: nn.Module, batches: Iterable[Any], *, progress: bool = True) -> "pd.DataFrame":
    """Return what each layer costs at each precision, if it alone is quantized, in the order of the layers' calls.

    The index is the layer's path. `weights` is its number of weights, and `macs` its multiply-adds for one input. A
    column such as `ternary` has the cost of weights on those levels, and one such as `input int4` that of the layer's
    input. A cost is the squared error of the model's outputs over their variance, plus, for class scores, the
    Kullback-Leibler divergence. NaN marks a precision that a layer cannot have.

    Args:
        model: As for `compress`.
        batches: As for `compress`.
        progress: As for `compress`.
    """
    import pandas as pd

    subject, student = _subject_of(model, batches)
    with showing_progress(progress) as show:
        measured = costs.measure(subject, _by_token(student), "ternary", "all", show)
    rows = [
        {"weights": site.size, "macs": round(site.macs * subject.samples.mean_extent)}
        | {levels: measured[name].weights.get(levels, math.nan) for levels in precisions.WEIGHTS}
        | {f"input {levels}": measured[name].activations.get(levels, math.nan) for levels in precisions.ALL_ACTIVATIONS}
        for name, site in subject.wiring.sites.items()
    ]
    return pd.DataFrame(rows, pd.Index(list(subject.wiring.sites), name="layer"))


@dataclass(frozen=True)
class Settings:
    """`compress`'s arguments, and the bytes that the file will hold beside the model, such as a tokenizer's."""

    bits: float
    steps: int | None
    activations: str
    spare: int = 0
    longest: int = 0  # the `max_length` that it will be compiled with, if that is known

    def __post_init__(self) -> None:
        if isinstance(self.bits, bool) or not isinstance(self.bits, Real) or not 0 < self.bits < math.inf:
            raise InputError(f"bits must be a number above 0, such as 3.5, not {self.bits!r}.")
        if self.steps is not None and (not isinstance(self.steps, Integral) or self.steps < 0):
            raise InputError(f"steps must be a whole number, 0 or more, not {self.steps!r}.")
        if self.activations not in (known := ["auto", *(name for name in LEVELS if name != "float")]):
            raise unknown("activations", self.activations, known)


@dataclass(frozen=True)
class Outcome:
    """A compressed model and what was learned on the way."""

    model: nn.Module
    subject: Subject
    costs: dict[str, float]  # of each layer at its precision, as measured before rounding
    steps: int  # of distilling. It is 0 if they did not help
    agreement: Agreement


@_out_of_memory
@torch.inference_mode(False)
@_in_float32()
def carry_out(
    model: nn.Module, batches: Iterable[Any], settings: Settings, path: Path | None, on_progress: OnProgress
) -> Outcome:
    """Do `compress`'s work."""
    on_progress(0, 1, "reading the inputs")
    subject, student = _subject_of(model, batches)
    steps = usual_steps(subject) if settings.steps is None else int(settings.steps)
    told = {"bits": float(settings.bits), "steps": steps, "activations": settings.activations, "spare": settings.spare}
    checkpoint = Checkpoint(path, subject, told | {"max_length": settings.longest})
    rounded = _ROUNDED if steps else 1.0
    if not checkpoint.load_rounded(student):
        checkpoint.save_rounded(student, _round(subject, student, settings, part_of(on_progress, 0, rounded)))
    if steps:
        distilled = _distil(subject, copy_model(student), steps, checkpoint, part_of(on_progress, rounded, 1))
        if subject.held_out_distance(distilled) < subject.held_out_distance(student):
            student = distilled
        else:
            steps = 0
    return Outcome(student.eval(), subject, checkpoint.costs, steps, agreement(subject, student))


def _subject_of(model: nn.Module, batches: Iterable[Any]) -> tuple[Subject, nn.Module]:
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}.")
    if any(each.dtype != torch.float32 for each in model.parameters() if each.is_floating_point()):
        model = copy_model(model).float()
    samples = Samples.read(batches, model)
    teacher, student = students.pair_of(model, samples.first)
    return Subject.of(teacher, samples), student


def _by_token(student: nn.Module) -> set[str]:
    return {name for name, layer in layers_of(student).items() if precisions.reads_tokens(layer)}


@fast_products()
def _round(subject: Subject, student: nn.Module, settings: Settings, on_progress: OnProgress) -> dict[str, float]:
    """Give the student its precisions and its weights, and return the layers' costs."""
    budget.check_fits(subject, student, settings.bits, settings.spare)
    usual, watch = precisions.usual_weights(settings.bits), part_of(on_progress, 0, _MEASURED)
    measured = costs.measure(subject, _by_token(student), usual, settings.activations, watch)
    students.equalize(student, subject.wiring.sites, measured)
    longest = settings.longest or (_USUAL_CONTEXT if subject.wiring.is_language else 0)
    plan = budget.fitting_plan(subject, student, measured, settings.bits, settings.spare, longest)
    students.set_plan(student, plan, measured)
    students.shorten_constants(student)
    fitting.fit(subject, student, plan, measured, part_of(on_progress, _MEASURED, 1))
    return {name: measured[name].of(each.weights, each.activations) for name, each in plan.items()}


@fast_products()
def _distil(
    subject: Subject, student: nn.Module, steps: int, checkpoint: Checkpoint, on_progress: OnProgress
) -> nn.Module:
    distiller = Distiller(subject, student, steps)
    checkpoint.load_distiller(distiller)
    saved = time.monotonic()
    while distiller.done < steps:
        distiller.step()
        if time.monotonic() - saved > _SAVE_SECONDS or distiller.done == steps:
            checkpoint.save_distiller(distiller)
            saved = time.monotonic()
        on_progress(distiller.done, steps, f"distilling, step {distiller.done:,} of {steps:,}")
    distiller.finish()
    students.shorten_constants(student)
    return student
