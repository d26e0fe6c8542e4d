"""A recipe: everything that decides a run. docs/reference/settings.md lists the settings."""

from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BeforeValidator, Field

from tritlab.data.references import is_pretrained, is_reference
from tritlab.ir.preprocessing import SAMPLE_RATES
from tritlab.records import Settings

Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Levels = Literal[
    "auto", "binary", "ternary", "quinary", "nonary", "int2", "int3", "int4", "int5", "int6", "int7", "int8", "float"
]
NoiseName = Literal["uniform", "triangular", "gaussian", "logistic"]


def _as_names(value: Any) -> Any:
    """Let one name stand for a list, and a mask's value be written as a number."""
    items = value if isinstance(value, list) else [value]
    return [str(item) if type(item) is int else item for item in items]


class Data(Settings):
    name: str | None = None
    path: str | None = None
    classes: list[str] | None = None
    validation: Fraction = 0.0
    test: Annotated[float, Field(gt=0, lt=1)] = 0.2
    mean: list[float] | None = None
    std: list[Rate] | None = None
    size: Count | Annotated[list[Count], Field(min_length=2, max_length=2)] = 64
    channels: Literal[1, 3] = 3
    crop: Share | None = None
    label: str | None = None
    ignore: Annotated[list[str], BeforeValidator(_as_names)] = []
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: Count | None = None
    rate: Annotated[int, Field(ge=SAMPLE_RATES[0], le=SAMPLE_RATES[-1])] = 8000
    seconds: Annotated[float, Field(ge=0.1, le=60)] | None = None


class Augment(Settings):
    area: Share = 1.0
    pad: Annotated[int, Field(ge=0)] = 0
    flip: bool = False
    shift: Amount = 0.0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    zoom: Fraction = 0.0
    brightness: Fraction = 0.0
    contrast: Fraction = 0.0
    saturation: Fraction = 0.0
    lighting: Amount = 0.0
    noise: Amount = 0.0


class Network(Settings):
    name: str = "cnn"
    width: Count | None = None
    activation: Literal["hardtanh", "relu"] | None = None
    dropout: Fraction | None = None
    options: dict[str, Any] = {}
    weights: str | None = None

    @property
    def is_foreign(self) -> bool:
        """Whether its code is not tritlab's."""
        return is_reference(self.name) or is_pretrained(self.name)


class Quantize(Settings):
    method: str = "auto"
    options: dict[str, Any] = {}
    weights: Levels = "auto"
    activations: Levels = "auto"
    ends: Levels = "auto"
    input_bits: Annotated[int, Field(ge=2, le=8)] = 8
    keep_float: list[str] = []
    overrides: dict[str, dict[str, Any]] = {}
    steps: Literal["calibrated", "unit", "learned"] = "calibrated"
    init: Literal["keep", "thresholds"] = "keep"
    bits: Rate | None = None
    distill_steps: Annotated[int, Field(ge=0)] | None = None

    @property
    def overruling(self) -> list[str]:
        """The settings that the recipe changes although `compress` would choose them itself."""
        shared = ("activations", "bits", "distill_steps")
        return [key for key, value in self if key not in shared and value != getattr(Quantize(), key)]


class Anneal(Settings):
    noise: NoiseName = "uniform"
    backward_noise: NoiseName | None = None
    forward: Literal["expectation", "mode", "sample"] = "expectation"
    schedule: Literal["linear", "quadratic"] = "linear"
    windows: Literal["in-turn", "same-start", "same-end", "together"] = "in-turn"
    delay: Amount = 0.0
    end: Share = 0.45
    synchronous: bool = False
    activations: bool = True


class Recipe(Settings):
    version: Literal[1] = 1
    task: Literal["classify", "regress", "segment", "detect", "keywords"] = "classify"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    epochs: Count = 10
    batch_size: Annotated[int, Field(ge=2)] = 128
    loss: Literal["cross-entropy", "squared-hinge"] = "cross-entropy"
    label_smoothing: Fraction = 0.0
    optimizer: Literal["adam", "rmsprop", "momentum", "sgd"] = "adam"
    learning_rate: Rate = 0.01
    shadow_learning_rate: Rate = 0.03
    schedule: Literal["cosine", "drop", "constant"] = "cosine"
    drop_at: Share = 0.7
    weight_decay: Amount = 0.0
    parameter_noise: Amount = 0.0
    pretrain: Fraction = 0.0
    distill: Annotated[float, Field(ge=0, le=1)] = 0.0
    temperature: Rate = 2.0
    averaging: Fraction = 0.0
    norm_batches: Annotated[int, Field(ge=0)] = 16
    keep: Literal["last", "best"] = "last"
    folds: Literal[0, "leave-one-out"] | Annotated[int, Field(ge=2)] = 0
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    compile: bool = False
    data: Data = Data()
    augment: Augment = Augment()
    network: Network = Network()
    quantize: Quantize = Quantize()
    anneal: Anneal = Anneal()

    @property
    def is_float(self) -> bool:
        """Whether this is a float baseline."""
        return self.quantize.method == "float"

    @property
    def compresses(self) -> bool:
        """Whether the quantized stage starts from `compress`, in place of `quantize`."""
        return self.quantize.bits is not None and not self.is_float

    @property
    def is_from_scratch(self) -> bool:
        """Whether the network starts from random weights, so that the quantized stage is more than fine-tuning."""
        return not (self.compresses or self.network.weights or is_pretrained(self.network.name))

    @property
    def float_epochs(self) -> int:
        """How many of the epochs come before quantizing."""
        return self.epochs if self.is_float else min(round(self.pretrain * self.epochs), self.epochs - 1)

    def settings(self) -> dict[str, Any]:
        """Return every setting under its dotted key."""
        settings: dict[str, Any] = {}
        for name, value in self.model_dump().items():
            if isinstance(value, dict):
                settings |= {f"{name}.{key}": inner for key, inner in value.items()}
            else:
                settings[name] = value
        return settings

    def to_toml(self) -> str:
        """Return the recipe with every setting spelt out."""
        return tomli_w.dumps(self.model_dump(exclude_none=True))
