"""A run's state between epochs, in the versioned container."""

from dataclasses import asdict
from pathlib import Path

import torch

from tritlab import store
from tritlab.errors import FileError, InputError
from tritlab.lab.recipe import Recipe
from tritlab.lab.trainer import Epoch, Trainer

KIND, VERSION = "checkpoint", 1


def save(path: Path, trainer: Trainer, recipe: Recipe) -> None:
    """Write the model as `model/<key>`, and the optimiser's state as `optimizer/<parameter index>/<key>`."""
    tensors = {f"model/{key}": value for key, value in trainer.model.state_dict().items()}
    for index, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{key}": value for key, value in state.items()}
    body = {"recipe": recipe.model_dump(), "history": [asdict(epoch) for epoch in trainer.history]}
    store.save(path, KIND, VERSION, body, {name: tensor.cpu().numpy() for name, tensor in tensors.items()})


def read(path: Path, recipe: Recipe) -> store.Contents:
    """Read a checkpoint, which must be of this recipe. Its data may have moved."""
    contents = store.load(path, KIND, VERSION)
    before, now = Recipe.model_validate(contents.body["recipe"]).settings(), recipe.settings()
    changed = [f"{key} was {before[key]!r}" for key in now if now[key] != before[key] and key != "data.path"]
    if changed:
        raise InputError(f"cannot resume the run in {path.parent} with other settings: {'; '.join(changed)}.")
    return contents


def restore(trainer: Trainer, contents: store.Contents) -> None:
    """Put a fresh trainer in a checkpoint's state."""
    model: dict[str, torch.Tensor] = {}
    state: dict[int, dict[str, torch.Tensor]] = {}
    parameters = [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]
    try:
        for name, array in contents.tensors.items():
            part, _, key = name.partition("/")
            if part == "model":
                model[key] = torch.tensor(array)
            else:
                index, _, key = key.partition("/")
                # The fused optimiser walks a parameter and its moments in memory order, so their layouts must agree.
                moment = torch.empty_like(parameters[int(index)]) if array.ndim else torch.empty(())
                state.setdefault(int(index), {})[key] = moment.copy_(torch.tensor(array))
        trainer.model.load_state_dict(model)
    except (RuntimeError, IndexError) as error:
        raise FileError(
            "the checkpoint does not fit this model. Is the data the same as when the run began?"
        ) from error
    trainer.optimizer.load_state_dict({**trainer.optimizer.state_dict(), "state": state})
    trainer.history = [Epoch(**epoch) for epoch in contents.body["history"]]
