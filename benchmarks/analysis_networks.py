"""The networks on which the estimates are checked. No device is calibrated on any of them."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tritlab
from tritlab.bench import subjects


class Case(NamedTuple):
    """A network of `tritlab.nets`, and how it is quantized."""

    network: str
    width: int
    shape: tuple[int, ...]
    levels: str = "ternary"
    keep_float: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        kept = " with float ends" if self.keep_float else ""
        return f"{self.network} {self.width} on {'x'.join(map(str, self.shape))}, {self.levels}{kept}"


SMALL = [
    Case("mlp", 64, (1, 8, 8)),
    Case("mlp", 256, (1, 28, 28), "binary"),
    Case("cnn", 8, (1, 8, 8)),
    Case("cnn", 16, (1, 28, 28)),
    Case("cnn", 12, (1, 28, 28), "int4"),
    Case("cnn", 8, (3, 32, 32), "int8"),
    Case("vgg", 16, (3, 32, 32), "binary"),
    Case("bi_real", 8, (3, 16, 16), "binary"),
    Case("resnet18", 8, (3, 32, 32), keep_float=("conv1", "fc")),
]
LARGE = [
    Case("mlp", 2048, (1, 28, 28)),
    Case("mlp", 1200, (3, 32, 32), "int4"),
    Case("cnn", 56, (3, 48, 48), "binary"),
    Case("vgg", 40, (3, 64, 64)),
    Case("vgg", 96, (3, 32, 32)),
    Case("alexnet", 48, (3, 227, 227)),
    Case("resnet18", 64, (3, 224, 224)),
    Case("mobilenet_v2", 32, (3, 160, 160), "int4"),
    Case("group_net", 32, (3, 32, 32), "binary"),
]

#: Those of `tritlab bench`, with their activations.
REAL = [(name, "ternary") for name, subject in subjects.SUBJECTS.items() if subject.activations == "ternary"]
REAL += [("resnet18", "int4"), ("resnet18", "int8"), ("mobilenet_v2", "int8")]


def real_programs(folder: Path) -> Iterator[tuple[str, tritlab.Program]]:
    """Yield the programs of `REAL`, as `programs` does."""
    for name, activations in REAL:
        if not (path := folder / f"{name}-{activations}.trit").exists():
            subjects.build(name, activations=activations).save(path)
        yield f"{name}, {activations} activations", tritlab.load(path)


def programs(cases: list[Case], folder: Path) -> Iterator[tuple[str, tritlab.Program]]:
    """Yield each case's program, untrained. Those that `folder` lacks are compiled and kept there."""
    folder.mkdir(parents=True, exist_ok=True)
    for case in cases:
        path = folder / f"{case.name.replace(',', '').replace(' ', '-')}.trit"
        if not path.exists():
            _compiled(case).save(path)
        yield case.name, tritlab.load(path)


def _compiled(case: Case) -> tritlab.Program:
    import torch

    from tritlab.quant.norms import reestimate

    torch.manual_seed(0)
    network: Any = getattr(tritlab.nets, case.network)(case.width, input_shape=case.shape, classes=10)
    example = torch.randint(256, (4, *case.shape)).float()
    model = tritlab.quantize(network, example, weights=case.levels, activations=case.levels, keep_float=case.keep_float)
    reestimate(model, [example])
    with warnings.catch_warnings(action="ignore"):  # of float layers
        return tritlab.compile(model, example[:2])
