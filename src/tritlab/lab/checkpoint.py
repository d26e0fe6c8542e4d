"""A run's state between epochs, in the versioned container. docs/reference/file-format.md lists its parts."""

import json
import warnings
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from tritlab import store
from tritlab.data.references import is_reference
from tritlab.data.sets import RULES
from tritlab.errors import FileError, InputError
from tritlab.lab.identity import Identity
from tritlab.lab.recipe import PLACES, Recipe
from tritlab.lab.trainer import Epoch, Trainer
from tritlab.records import Settings

KIND, VERSION = "checkpoint", 1

#: For each finished fold of a cross-validation: its score times its count of inputs, and that count.
Folds = list[tuple[float, int]]

#: The settings that may change on resuming, to rescue a run that diverged or ran out of memory.
ADJUSTABLE = ("learning_rate", "shadow_learning_rate", "batch_size", "precision")

# JSON, stored as a tensor: the first release ignores a tensor that it does not know, but refuses an unknown body key.
_IDENTITY = "data/identity"

_MOMENTS = {
    "adam": ("step", "exp_avg", "exp_avg_sq"),
    "rmsprop": ("step", "square_avg"),
    "momentum": ("momentum_buffer",),
    "sgd": (),
}


class _Body(Settings):
    recipe: Recipe
    history: list[Epoch]
    folds: list[tuple[Annotated[float, Field(lt=2**48)], Annotated[int, Field(ge=1, lt=2**48)]]]
    quantised: bool
    rates: list[Annotated[float, Field(gt=0)]]
    scaler: dict[str, float]
    inputs: int
    rules: Annotated[int, Field(ge=1, le=RULES)] = 1


def save(path: Path, trainer: Trainer, folds: Folds, identity: Identity) -> None:
    """Write the trainer's state. Until all `folds` are done, it is that of the next one."""
    parts = {"model": trainer.model.state_dict(), "best": trainer.best, "average": trainer.average}
    parts["teacher"] = {} if trainer.teacher is None else trainer.teacher.state_dict()
    parts |= {f"optimizer/{index}": state for index, state in trainer.optimizer.state_dict()["state"].items()}
    body = {
        "recipe": trainer.recipe.model_dump(),
        "history": [asdict(epoch) for epoch in trainer.history],
        "folds": folds,
        "quantised": trainer.is_quantised,
        "rates": [group["peak"] for group in trainer.optimizer.param_groups],
        "scaler": trainer.scaler.state_dict(),
        "inputs": len(trainer.problem.train),
        "rules": trainer.problem.rules,
    }
    tensors = {f"{part}/{key}": value.cpu().numpy() for part, state in parts.items() for key, value in state.items()}
    tensors[_IDENTITY] = np.frombuffer(identity.model_dump_json().encode(), np.uint8)
    store.save(path, KIND, VERSION, body, tensors)


def read(path: Path, recipe: Recipe, may_adjust: bool) -> store.Contents:
    """Read a checkpoint, which must be of this recipe. Its data and the user's code may have moved."""
    contents = store.load(path, KIND, VERSION)
    with store.body_errors(path, KIND):
        body = _Body.model_validate_json(json.dumps(contents.body))
        done, float_epochs = len(body.history), body.recipe.float_epochs
        least, most = (float_epochs, body.recipe.epochs) if body.quantised else (0, float_epochs)
        if not least <= done <= most:
            raise ValueError("its history does not fit its recipe")
    changed = changes(body.recipe, recipe)
    allowed = ADJUSTABLE if may_adjust else ()
    if any(key not in allowed for key in changed):
        raise refusal(f"the run in {path.parent}", changed)
    if changed:
        warnings.warn(f"the run goes on with other settings. Up to epoch {done}, {_listed(changed)}.", stacklevel=2)
    return contents


def refusal(work: str, changed: dict[str, object]) -> InputError:
    """Return the error for resuming with settings that had these values before."""
    return InputError(
        f"cannot resume {work} with other settings: {_listed(changed)}. Set them back, or choose another --out."
    )


def _listed(changed: dict[str, object]) -> str:
    return "; ".join(f"{key} was {value!r}" for key, value in changed.items())


def changes(before: Recipe, now: Recipe) -> dict[str, object]:
    """Return the earlier value of each setting that differs, unless only a file's location has changed."""

    def essence(key: str, value: object) -> object:
        if key in PLACES and isinstance(value, str) and is_reference(value):
            return value.rpartition(":")[2]
        if key == "data.path":
            return None
        return bool(value) if key == "network.weights" else value

    new = now.settings()
    return {key: value for key, value in before.settings().items() if essence(key, value) != essence(key, new[key])}


def identity_in(contents: store.Contents, path: Path) -> Identity | None:
    """Return the identity of a checkpoint's data. Those of the first release have none."""
    if _IDENTITY not in contents.tensors:
        return None
    with store.body_errors(path, KIND):
        return Identity.model_validate_json(contents.tensors[_IDENTITY].tobytes())


def restore(trainer: Trainer, contents: store.Contents, path: Path) -> None:
    """Put a fresh trainer in a checkpoint's state."""
    body = contents.body
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, array in contents.tensors.items():
        part, _, name = key.rpartition("/") if key.startswith("optimizer/") else key.partition("/")
        parts[part][name] = torch.tensor(array, device=trainer.team.device)
    if body["quantised"]:
        trainer.quantise()
    own = trainer.model.state_dict()
    try:
        # The best and the averaged weights are loaded only to check that they fit.
        for state in parts["best"] or own, own | parts["average"], parts["model"]:
            trainer.model.load_state_dict(state)
        if trainer.teacher is not None:
            trainer.teacher.load_state_dict(parts["teacher"])
        _restore_optimizer(trainer, parts, body["rates"], Recipe.model_validate(body["recipe"]))
        if body["scaler"]:
            trainer.scaler.load_state_dict(body["scaler"])
    except (RuntimeError, ValueError, KeyError) as error:
        raise FileError(f"{path} does not fit this model. Are its code and data as when the run began?") from error
    trainer.best = parts["best"]
    trainer.average = {key: tensor.to(own[key]).reshape_as(own[key]) for key, tensor in parts["average"].items()}
    trainer.history = [Epoch(**epoch) for epoch in body["history"]]


def _restore_optimizer(
    trainer: Trainer, parts: dict[str, dict[str, Tensor]], rates: list[float], before: Recipe
) -> None:
    groups, state = trainer.optimizer.param_groups, {}
    for group, rate in zip(groups, rates, strict=True):
        group["peak"] = rate * (getattr(trainer.recipe, group["setting"]) / getattr(before, group["setting"]))
    parameters = [parameter for group in groups for parameter in group["params"]]
    for index, parameter in enumerate(parameters):
        if moments := parts[f"optimizer/{index}"]:
            # The fused optimizer trusts its state, and walks it in the memory order of the parameter.
            state[index] = {
                key: moments[key].reshape(()) if key == "step" else torch.empty_like(parameter).copy_(moments[key])
                for key in _MOMENTS[before.optimizer]
            }
    trainer.optimizer.load_state_dict({**trainer.optimizer.state_dict(), "state": state})
