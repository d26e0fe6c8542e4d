"""Pretrained models after `tritlab compress`, beside float and ONNX Runtime's int8, each with its measured accuracy.

    python benchmarks/compression.py compress runs/compression [CASE ...]    # up to half an hour for each case
    python benchmarks/compression.py compare runs/compression [--chart docs/images/compression.png] [--sts FILE]

It needs the `hub` and `bench` extras, and under TRITLAB_DATA the folders photos, text and cifar10. `--sts` takes the
STS benchmark's sts-dev.csv.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import safetensors.torch
import torch
from matplotlib.figure import Figure
from onnxruntime import quantization
from scipy.stats import spearmanr
from torch import nn

import tritlab
from tritlab.bench import cpu
from tritlab.bench.timing import interleave
from tritlab.data import sets, texts
from tritlab.data.images import read_image
from tritlab.lab import models, recipe
from tritlab.lab.problem import load_problem
from tritlab.pretrained import Pretrained, find
from tritlab.report.plots import PALETTE, plot_style, render

DATA = Path(os.environ["TRITLAB_DATA"])
RESNET18 = "timm/resnet18.a1_in1k"
CALIBRATION, TOKENS, ROUNDS = 128, 32, 15
LONGEST = 20  # of a bar in the chart
TEXT_INPUTS = ["input_ids", "attention_mask"]

Feed = dict[str, np.ndarray]
Run = Callable[[Feed], np.ndarray]


@dataclass(frozen=True)
class Case:
    title: str
    source: str
    bits: float
    task: str


CASES = {
    "resnet18-3.5": Case("ResNet-18", RESNET18, 3.5, "photos"),
    "resnet18-2": Case("ResNet-18", RESNET18, 2.0, "photos"),
    "resnet50": Case("ResNet-50", "timm/resnet50.a1_in1k", 3.5, "photos"),
    "mobilenet": Case("MobileNetV3-small", "timm/mobilenetv3_small_100.lamb_in1k", 4.5, "photos"),
    "vit": Case("ViT-tiny", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 4.5, "photos"),
    "distilbert": Case("DistilBERT", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 2.0, "sst2"),
    "minilm": Case("MiniLM", "sentence-transformers/all-MiniLM-L6-v2", 2.0, "banking77"),
    "cifar": Case("ResNet-18, ternary activations", RESNET18, 2.0, "cifar"),
}
CIFAR_RECIPE = f"""
epochs = 20
pretrain = 0.3
batch_size = 32
augment = {{ pad = 6, flip = true }}
network = {{ name = "{RESNET18}" }}
quantize = {{ bits = 2.0, activations = "ternary" }}
"""


def compress(name: str, folder: Path) -> None:
    """Run the command as a user would, and note its processor time and its peak memory."""
    case, out = CASES[name], folder / name
    data = DATA / ("photos/unlabelled" if case.task == "photos" else "text/sst2_train.tsv")
    arguments = ["compress", case.source, "--data", data, "--bits", case.bits]
    if case.task == "cifar":
        write_cifar(folder / "cifar.npz")
        (folder / "cifar.toml").write_text(CIFAR_RECIPE)
        arguments = ["train", folder / "cifar.toml", "--data", folder / "cifar.npz", "--device", "cpu"]
        if not (folder / "cifar-float").exists():
            command([*arguments, "--set", "quantize.method=float", "--out", folder / "cifar-float"])
    cost = command([*arguments, "--out", out])
    (out / "cost.json").write_text(json.dumps(cost | {"threads": torch.get_num_threads()}))


def command(arguments: list[Any]) -> dict[str, float]:
    child = subprocess.Popen([sys.executable, "-m", "tritlab", *map(str, arguments)])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("the command failed")
    return {"minutes": (usage.ru_utime + usage.ru_stime) / 60, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def write_cifar(path: Path) -> None:
    """The first 3,000 training images and all test images, enlarged to 64 pixels."""
    arrays = {}
    for part, count in ("train", 3000), ("test", 10_000):
        split = sets.load(DATA / "cifar10", part).take(np.arange(count))
        x = nn.functional.interpolate(torch.tensor(split.x).float(), size=64, mode="bilinear")
        arrays |= {f"x_{part}": x.round().byte().numpy(), f"y_{part}": split.y}
    np.savez(path, **arrays)


class Task:
    """A case's float model, the inputs that int8 is calibrated on, and the scores of whatever runs it."""

    def __init__(self, case: Case, folder: Path, sts: Path | None) -> None:
        self.kind, self._folder, self._sts = case.task, folder, sts
        self.found = self._fine_tuned() if case.task == "cifar" else find(case.source)
        if self.found.tokenizer:
            self._tokenizer = texts.Tokenizer(self.found.tokenizer.to_str(), self.found.max_length)
            ids = self._tokenizer([" ".join(sentence for sentence, _ in rows("sst2_train.tsv")[:9])])[0][0]
            self.calibration = [texts.as_inputs([ids[:TOKENS]], TEXT_INPUTS)]
        elif case.task == "cifar":
            self.calibration = [{"x": x[None].astype(np.float32)} for x in self._cifar["x_train"][:CALIBRATION]]
        else:
            self.calibration = list(map(self._photo, sorted((DATA / "photos/unlabelled").iterdir())[::7][:CALIBRATION]))

    def _fine_tuned(self) -> Pretrained:
        self._cifar = dict(np.load(self._folder / "cifar.npz"))
        settings = recipe.load(str(self._folder / "cifar-float/recipe.toml"))
        model = models.float_model(settings, load_problem(settings))
        model.network.load_state_dict(safetensors.torch.load_file(self._folder / "cifar-float/weights.safetensors"))
        return Pretrained(model.eval())

    def _photo(self, path: Path) -> Feed:
        how = self.found.preprocessing
        return {
            "x": how.from_pixels(read_image(path, self.found.image_shape, how.crop, resampling=how.resampling)[None])
        }

    def _outputs(self, run: Run, sentences: list[str]) -> np.ndarray:
        return np.concatenate([run(texts.as_inputs([ids], TEXT_INPUTS)) for ids, _ in self._tokenizer(sentences)])

    def scores(self, run: Run) -> dict[str, float]:
        """Return the accuracy in percent, and for embeddings Spearman's correlation on STS too."""
        if self.kind == "photos":
            paths = sorted((DATA / "photos/labelled").iterdir())
            return {"accuracy": 100 * np.mean([run(self._photo(path)).argmax() == int(path.stem) for path in paths])}
        if self.kind == "cifar":
            found = [run({"x": x[None].astype(np.float32)}).argmax() for x in self._cifar["x_test"]]
            return {"accuracy": 100 * np.mean(found == self._cifar["y_test"])}
        if self.kind == "sst2":
            sentences, labels = zip(*rows("sst2_dev.tsv"), strict=True)
            return {"accuracy": 100 * np.mean(self._outputs(run, list(sentences)).argmax(1) == np.array(labels, int))}
        known, asked = (np.array(rows(f"banking77_{part}.csv")[1:]).T for part in ("train", "test"))
        nearest = (self._outputs(run, asked[0].tolist()) @ self._outputs(run, known[0].tolist()).T).argmax(1)
        result = {"accuracy": 100 * np.mean(known[1][nearest] == asked[1])}
        if self._sts:
            truth, *sides = zip(*(line.split("\t")[4:7] for line in self._sts.read_text().splitlines()), strict=True)
            first, second = (self._outputs(run, list(side)) for side in sides)
            result["spearman"] = 100 * spearmanr((first * second).sum(1), np.array(truth, float)).statistic
        return result


def rows(name: str) -> list[list[str]]:
    with (DATA / "text" / name).open(newline="") as file:
        return list(
            csv.reader(file) if name.endswith(".csv") else csv.reader(file, "excel-tab", quoting=csv.QUOTE_NONE)
        )


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        y = self.model(**dict(zip(TEXT_INPUTS, inputs, strict=True))) if len(inputs) > 1 else self.model(*inputs)
        return y if isinstance(y, torch.Tensor) else y[0]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def write_onnx(task: Task, case: Case, plain: Path, int8: Path) -> None:
    """Write the float file, and the int8 one as ONNX Runtime advises: static for CNNs, and dynamic for transformers."""
    feed, prepared = task.calibration[0], plain.with_stem("prepared")
    lengths = {name: {1: "length"} for name in feed if name != "x"}
    with warnings.catch_warnings(action="ignore"):
        example = tuple(map(torch.from_numpy, feed.values()))
        model = FirstOutput(task.found.model).eval()
        torch.onnx.export(model, example, plain, input_names=list(feed), dynamic_axes=lengths, dynamo=False)
    quantization.quant_pre_process(plain, prepared, skip_symbolic_shape=True)
    if lengths or "vit" in case.source:
        quantization.quantize_dynamic(prepared, int8, ["MatMul", "Gemm", "Attention", "Gather"], per_channel=True)
    else:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            prepared, int8, Reader(task.calibration), per_channel=True, activation_type=unsigned
        )
    prepared.unlink()


def onnx_run(path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def measured(name: str, folder: Path, sts: Path | None) -> dict[str, Any]:
    """Time one case. Its int8 file and its scores are kept from one call to the next."""
    case, out = CASES[name], folder / name
    task, program, saved = Task(case, folder, sts), tritlab.load(out / "model.trit"), out / "scores.json"
    files = {"float": out / "float.onnx", "int8": out / "int8.onnx", "tritlab": out / "model.trit"}
    if not saved.exists():
        write_onnx(task, case, files["float"], files["int8"])
    runs = {"float": onnx_run(files["float"]), "int8": onnx_run(files["int8"])}
    runs["tritlab"] = lambda feed: program.run(feed.get("x", feed), threads=1)
    if not saved.exists():
        saved.write_text(json.dumps({engine: task.scores(run) for engine, run in runs.items()}))
    result = json.loads(saved.read_text())
    calls = {engine: partial(run, task.calibration[0]) for engine, run in runs.items()}
    for engine, times in interleave(calls, ROUNDS, 0, lambda: None).items():
        result[engine] |= {"bytes": files[engine].stat().st_size, "seconds": statistics.median(times)}
    own = json.loads((out / "result.json").read_text())
    assert own["exact"]
    assert not own["mismatches"]
    return result | json.loads((out / "cost.json").read_text())


def table(results: dict[str, dict[str, Any]]) -> Iterator[str]:
    yield "| model | bits | accuracy: float | int8 | tritlab | MB: int8 | tritlab | ms: int8 | tritlab | minutes | GB |"
    yield "|---|" + "--:|" * 10
    for name, each in results.items():
        plain, int8, ours = (each[engine] for engine in ("float", "int8", "tritlab"))
        cells = [CASES[name].title, f"{CASES[name].bits:.1f}", *(f"{e['accuracy']:.1f}" for e in (plain, int8, ours))]
        cells += [f"{e['bytes'] / 1e6:.1f}" for e in (int8, ours)] + [f"{e['seconds'] * 1e3:.2f}" for e in (int8, ours)]
        yield f"| {' | '.join(cells)} | {each['minutes']:.0f} | {each['gigabytes']:.1f} |"
        if "spearman" in ours:
            yield (
                f"| the same, on STS-B | | {' | '.join(format(e['spearman'], '.1f') for e in (plain, int8, ours))} |"
                + " |" * 6
            )


def chart(results: dict[str, dict[str, Any]]) -> bytes:
    panels: list[tuple[str, Callable[[dict[str, float], dict[str, float]], float], str]] = [
        ("Accuracy lost against float, points", lambda own, plain: plain["accuracy"] - own["accuracy"], "%.1f"),
        ("Times smaller than float", lambda own, plain: plain["bytes"] / own["bytes"], "%.1f×"),
        ("Times faster than float", lambda own, plain: plain["seconds"] / own["seconds"], "%.1f×"),
    ]
    with plot_style():
        figure, places = Figure(figsize=(10.5, 4.6)), np.arange(len(results))
        for axes, (title, value, form) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
            for shift, engine, label, colour in (-0.2, "tritlab", "tritlab", 0), (0.2, "int8", "ONNX Runtime int8", 4):
                values = [value(each[engine], each["float"]) for each in results.values()]
                bars = axes.barh(places + shift, np.minimum(values, LONGEST), 0.38, color=PALETTE[colour], label=label)
                figures = [f"{form % value}, cut off" if value > LONGEST else form % value for value in values]
                axes.bar_label(bars, figures, padding=2, fontsize=8)
            axes.set_title(title)
            axes.margins(x=0.3)
        axes.set_yticks(places, [f"{CASES[name].title}, {CASES[name].bits:g} bits" for name in results])
        axes.invert_yaxis()
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        return render(figure, "png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["compress", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--sts", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.action == "compress":
        for name in options.cases or CASES:
            compress(name, options.folder)
        return
    results = {name: measured(name, options.folder, options.sts) for name in options.cases or CASES}
    print(cpu.describe()["name"], *table(results), sep="\n")
    if options.chart:
        options.chart.write_bytes(chart(results))


if __name__ == "__main__":
    main()
