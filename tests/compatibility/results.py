"""What a stored file gives, as plain values."""

import hashlib
import json
import pickle
import shutil
import tempfile
import warnings

import numpy as np
import safetensors.torch
import torch

import tritlab
from tritlab.analysis import device
from tritlab.lab import checkpoint, recipe, run
from tritlab.lab.folder import RunFolder
from tritlab.lab.problem import load_problem
from tritlab.lab.search.searching import Record
from tritlab.lab.team import Team
from tritlab.lab.trainer import Trainer
from tritlab.runtime import graph_of


def names(folder):
    files = (
        path for path in folder.rglob("*.*") if path.suffix not in (".csv", ".npz") and path.name != "expected.json"
    )
    return sorted(path.relative_to(folder).as_posix() for path in files)


def inputs(shape):
    """Return four inputs that depend on no random number generator."""
    return (np.arange(4 * np.prod(shape)) ** 2 % 251 / 16 - 4).astype(np.float32).reshape(4, *shape)


def bits(array):
    return hashlib.sha256(np.ascontiguousarray(array, "<f4")).hexdigest()[:16]


def quantised(method):
    layers = (
        torch.nn.Conv2d(1, 2, 3),
        torch.nn.BatchNorm2d(2),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Linear(8, 3),
    )
    return tritlab.quantize(torch.nn.Sequential(*layers), inputs((1, 4, 4)), method=method).eval()


def float_model():
    """Its weights depend on no random number generator."""
    model = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.GELU(), torch.nn.Linear(96, 3))
    for each in model.parameters():
        each.data = torch.tensor(inputs(each.shape)[1] / 32)
    return model.eval()


def compressed(checkpoint):
    batches = torch.tensor(inputs((16, 64)))
    with warnings.catch_warnings(action="ignore"):
        return tritlab.compress(float_model(), batches, bits=8, steps=2, checkpoint=checkpoint, progress=False)


def _model(model):
    """Its program's bits, which must be its own too."""
    x = torch.tensor(inputs((64,)))
    return {"program": bits(tritlab.compile(model, x).run(x.numpy())), "model": bits(model.eval()(x).detach())}


def _compression(path):
    with tempfile.TemporaryDirectory() as folder:
        model = compressed(shutil.copy(path, folder))
    return model.eval()(torch.tensor(inputs((64,)))).tolist()


def _language_model(path):
    program = tritlab.load(path)
    text = "".join(program.generate([{"role": "user", "content": "this and that"}], max_tokens=8))
    return {"logits": bits(program.session().feed([1, 15, 42])), "text": text, "max_length": program.max_length}


def _program_file(path):
    """Some programs take only certain inputs, which lie beside them."""
    stored = path.with_suffix(".npz")
    return _program(tritlab.load(path), np.load(stored).values() if stored.exists() else None)


def _program(program, given=None):
    graph = graph_of(program)
    if given is None:
        given = (inputs(graph.types[value].shape[1:]).astype(graph.types[value].element) for value in graph.inputs)
    outputs = program.run(graph.input_structure.build(iter(given)))
    facts = {
        "classes": program.classes,
        "exact": program.exact,
        "outputs": {key: bits(y) for key, y in outputs.items()} if isinstance(outputs, dict) else bits(outputs),
    }
    return facts | {"preprocessing": graph_of(program).preprocessing and vars(graph_of(program).preprocessing)}


@torch.no_grad()
def _states(path):
    """The `state_dict` of a quantised model is what users' own checkpoints hold."""
    states, found = {}, {}
    for key, tensor in safetensors.torch.load_file(path).items():
        states.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = tensor
    for method, state in states.items():
        (model := quantised(method)).load_state_dict(state)
        progress = tritlab.attach(model, torch.optim.SGD(model.parameters()), steps=10).progress
        found[method] = {"progress": progress, "outputs": model(torch.tensor(inputs((1, 4, 4)))).tolist()}
    return found


@torch.no_grad()
def _checkpoint(path):
    settings = recipe.load(str(path.with_name("recipe.toml")))
    trainer = Trainer(settings, load_problem(settings), Team(torch.device("cpu")))
    checkpoint.restore(trainer, checkpoint.read(path, settings, may_adjust=False), path)
    x, parts = torch.tensor(inputs((1, 8, 8))), {"best": trainer.best, "average": trainer.average}
    parts |= {f"moments {index}": state for index, state in enumerate(trainer.optimizer.state.values())}
    return {
        "outputs": bits(trainer.model.eval()(x)),
        "teacher": trainer.teacher(x).tolist(),
        "parts": {
            name: bits(np.concatenate([part[key].ravel() for key in sorted(part)])) for name, part in parts.items()
        },
        "rates": [group["peak"] for group in trainer.optimizer.param_groups],
        "losses": [epoch.loss for epoch in trainer.history],
    }


def _bag_model(path):
    model = tritlab.bags.FingerprintClassifier.load(path)
    bags = [bag[::2] for bag in tritlab.bags.read_bags(path.with_name("bags.csv"), level="format").bags[::3]]
    return {"classes": model.classes_.tolist(), "probabilities": model.predict_proba(bags).tolist()}


def _lap_model(path):
    model = tritlab.laps.PerceptionClassifier.load(path)
    laps = tritlab.laps.read(path.with_name("laps.csv"), waypoints=20)[:3]
    return {"probabilities": model.predict_proba(laps)[0].tolist(), "map": model.explain(laps).sum().to_dict()}


_READERS = {
    ".trit": _program_file,
    "language.trit": _language_model,
    "model.pickle": lambda path: _model(pickle.loads(path.read_bytes())),
    "restorable.safetensors": lambda path: _model(tritlab.restore(float_model(), safetensors.torch.load_file(path))),
    "compression.safetensors": _compression,
    "search.json": lambda path: Record.model_validate_json(path.read_bytes()).model_dump(),
    ".pickle": lambda path: _program(pickle.loads(path.read_bytes())),
    ".bags": _bag_model,
    ".laps": _lap_model,
    "states.safetensors": _states,
    "checkpoint.safetensors": _checkpoint,
    "recipe.toml": lambda path: recipe.load(str(path)).settings(),
    "device.toml": lambda path: device.load(path).model_dump(),
    "result.json": lambda path: run.read_result(RunFolder(path.parent)),
}


def of(path):
    return json.loads(json.dumps((_READERS.get(path.name) or _READERS[path.suffix])(path)))
