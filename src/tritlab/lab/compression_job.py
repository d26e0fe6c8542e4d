"""`tritlab compress`, from a model's name and a file of inputs to a folder of results."""

import json
import time
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from tritlab import disk, memory, outputs, store
from tritlab.bench import comparison
from tritlab.compression import budget, pipeline
from tritlab.compression.running import layers_of, outputs_of
from tritlab.errors import FileError
from tritlab.ir import file
from tritlab.lab import lock
from tritlab.lab.compression_inputs import InputOptions, Inputs, read_inputs
from tritlab.lab.folder import RunFolder
from tritlab.lower import compile
from tritlab.outputs import kinds
from tritlab.pretrained import find
from tritlab.progress import OnProgress, part_of
from tritlab.quant.example import map_tensors
from tritlab.report.page import write_page
from tritlab.runtime import Program, graph_of, load

RESULT_VERSION = 1

_COMPRESSED = 0.97  # the share of the time before compiling and timing
_TIMED_ROUNDS, _TIMED_TOKENS = 5, 32
_WORDING = ("chat_template", "special_tokens_map")
_NAME_BYTES, _DETAIL_BYTES = 4, 512  # the header's overhead for each class's name, and for the preprocessing


@dataclass(frozen=True)
class Job:
    """The command's arguments."""

    source: str
    data: Path
    folder: RunFolder
    settings: pipeline.Settings
    options: InputOptions
    resume: bool


def carry_out(job: Job, device: torch.device, on_progress: OnProgress) -> dict[str, Any]:
    """Fill the folder, and return what its `result.json` holds."""
    folder, began = job.folder, time.monotonic()
    with lock.holding(folder.path):
        _check_free(folder, job.resume)
        on_progress(0, 1, "loading the model")
        found = find(job.source)
        inputs = read_inputs(found, job.source, job.data, job.options)
        names = sum(len(json.dumps(name)) + _NAME_BYTES for name in found.classes or ())
        names += len(json.dumps(json.dumps([getattr(inputs.wording, key, None) for key in _WORDING], default=str)))
        spare = len(inputs.preprocessing.tokenizer or b"") + names + _DETAIL_BYTES
        settings = replace(job.settings, spare=spare, longest=inputs.max_length or 0)
        watch = part_of(on_progress, 0, _COMPRESSED)
        outcome = pipeline.carry_out(found.model.to(device), inputs.batches, settings, folder.checkpoint, watch)
        watch(1, 1, "compiling")
        model = outcome.model.cpu()
        memory.release_freed()
        _write_program(folder.model, model, inputs, found.classes)
        disk.write_atomic(folder.weights, _state(model))
        memory.release_freed()
        program, count = load(folder.model), budget.parameter_count(model)
        result = {
            "version": RESULT_VERSION,
            "model": job.source,
            "parameters": count,
            "float_bytes": 4 * count,
            "model_bytes": folder.model.stat().st_size,
            "bits": 8 * folder.model.stat().st_size / count,
            "steps": outcome.steps,
            "agreement": asdict(outcome.agreement),
            "verdict": outcome.agreement.verdict(),
            "exact": program.exact,
            "mismatches": _mismatches(outcome, program),
            "speed": _speed(program, outcome, part_of(on_progress, _COMPRESSED, 1)),
            "layers": _layers(outcome),
            "seconds": time.monotonic() - began,
        }
        with disk.together():
            write_page(folder.report, "tritlab.lab", "compress.html", title=job.source, result=result)
            disk.write_atomic(folder.result, json.dumps(result, indent=2).encode())
        folder.checkpoint.unlink()
    return result


def _check_free(folder: RunFolder, resume: bool) -> None:
    with disk.file_errors("read", folder.path):
        if folder.result.exists():
            raise FileError(f"{folder.path} holds a finished run. Choose another --out, or delete it.")
        if not folder.checkpoint.exists():
            for path in folder.model, folder.weights, folder.report:
                if path.exists():
                    raise FileError(f"compressing would overwrite {path}. Choose another --out.")
        elif not resume:
            raise FileError(f"{folder.path} holds an unfinished run. Pass --resume, or choose another --out.")
    products = (folder.model, kinds.PROGRAM), (folder.weights, kinds.FLOAT_WEIGHTS), (folder.report, kinds.PAGE)
    outputs.check([], (folder.checkpoint, kinds.COMPRESSION), *products)


def _write_program(path: Path, model: nn.Module, inputs: Inputs, classes: list[str] | None) -> None:
    graph = graph_of(compile(model, inputs.example, max_length=inputs.max_length, tokenizer=inputs.wording))
    names = tuple(classes) if classes and graph.output_shape == (len(classes),) else None
    disk.write_atomic(path, file.dumps(replace(graph, classes=names, preprocessing=inputs.preprocessing)))


def _state(model: nn.Module) -> bytes:
    state = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in model.state_dict().items()}
    return store.as_state_dict(safetensors.torch.save(state))


@torch.no_grad()
def _mismatches(outcome: pipeline.Outcome, program: Program) -> int:
    """Return on how many held-out inputs the first output of the program, as it was saved, is not the model's."""
    graph, count = graph_of(program), 0
    for batch in outcome.subject.held_out.batches(outcome.subject.batch_size):
        batch = map_tensors(torch.Tensor.cpu, batch)
        arrays = graph.input_structure.flatten(map_tensors(torch.Tensor.numpy, batch))
        ours = program.run(arrays[0] if len(arrays) == 1 else graph.input_structure.build(iter(arrays)))
        ours = ours if len(graph.outputs) == 1 else graph.output_structure.flatten(ours)[0]
        differs = ours.view(np.uint32) != outputs_of(outcome.model, batch)[0].numpy().view(np.uint32)
        count += int(differs.reshape(len(differs), -1).any(axis=1).sum())
    return count


def _speed(program: Program, outcome: pipeline.Outcome, on_progress: OnProgress) -> dict[str, Any]:
    """Time one input of the usual size on one thread, beside the peers that are installed."""
    lengths = graph_of(program).lengths
    usual = _TIMED_TOKENS if outcome.subject.wiring.is_language else round(outcome.subject.samples.mean_extent)
    length = int(np.clip(usual, *lengths)) if lengths else None
    settings = comparison.Settings.of([1], [1], ["onnxruntime", "openvino"], _TIMED_ROUNDS, None)
    with warnings.catch_warnings(action="ignore"):
        found = comparison.compare(program, settings, on_progress, length)
    engines = [
        {
            "name": each["name"],
            "is_int8": each["name"].endswith("int8"),
            "bytes": each["file_bytes"],
            "seconds": each["times"][0]["median_seconds"],
        }
        for each in found["engines"]
    ]
    told = {"processor": found["cpu"]["name"], "backend": found["backend"], "length": length}
    return {**told, "engines": engines, "missing": found["missing"]}


def _layers(outcome: pipeline.Outcome) -> list[dict[str, Any]]:
    layers, subject = layers_of(outcome.model), outcome.subject
    return [
        {
            "name": name,
            "weights": getattr(layers[name].weight_quantizer, "levels", "float"),
            "input": getattr(layers[name].input_quantizer, "levels", None),
            "weight_count": site.size,
            "macs": round(site.macs * subject.samples.mean_extent),
            "cost": outcome.costs[name],
        }
        for name, site in subject.wiring.sites.items()
    ]
