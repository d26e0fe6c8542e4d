"""The networks that can be timed by name. They are untrained, since no kernel's speed depends on the values."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tritlab.errors import InputError

if TYPE_CHECKING:  # the command line reads the table as it starts
    from tritlab.runtime import Program


class Subject(NamedTuple):
    """How a function of `tritlab.nets` is timed."""

    size: int  # the input's side, or a text's tokens
    batches: tuple[int, ...] = (1,)  # at 64, the peers of a large network need seconds for each call
    is_stack: bool = False  # one of the thesis' two, with a choice of activations and no global pooling
    text: tuple[int, int, int] | None = None  # a text encoder's width, depth and heads
    activations: str = "ternary"


SUBJECTS = {
    "vgg": Subject(32, (1, 64), is_stack=True),
    "alexnet": Subject(227, (1, 64), is_stack=True),
    "resnet18": Subject(224),
    "resnet50": Subject(224),
    "mobilenet_v2": Subject(224),
    "mobilenet_v3_small": Subject(224),
    "efficientnet_b0": Subject(224),
    "vit": Subject(224, activations="int8"),
    "bert": Subject(128, text=(768, 12, 12), activations="int8"),
    "minilm": Subject(16, text=(384, 6, 12), activations="int8"),
}

_EXAMPLES, _CALIBRATION_SIZE = 4, 64


def is_named(target: str) -> bool:
    """Tell a network from a program's file. A file of a network's name comes first, except for the two stacks."""
    return target in SUBJECTS and (SUBJECTS[target].is_stack or not Path(target).is_file())


def build(
    name: str,
    *,
    width: int | None = None,
    size: int | None = None,
    weights: str = "ternary",
    activations: str | None = None,
    unsigned: bool = False,
) -> "Program":
    """Return one of `SUBJECTS` on raw pixels, the same at every call. None keeps a setting as it is."""
    subject = SUBJECTS[name]
    if unsigned and not subject.is_stack:
        raise InputError(f"--unsigned is for vgg and alexnet, and {name} has activations of its own. Leave it out.")

    activations = activations or subject.activations
    if subject.text:
        if size:
            raise InputError(f"{name} reads text. Give --length in place of --image-size.")
        return _text_encoder(width or subject.text[0], *subject.text[1:], weights, activations)
    import torch

    from tritlab import nets
    from tritlab.lower import compile
    from tritlab.quant import quantize
    from tritlab.quant.norms import reestimate

    shape = (3, size or subject.size, size or subject.size)
    model = torch.nn.Sequential()
    model.add_module("normalize", nets.Normalize([120.0] * 3, [64.0] * 3))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        widths = () if width is None else (width,)
        options = {"activation": "relu"} if unsigned else {}
        for part, module in getattr(nets, name)(*widths, input_shape=shape, **options).named_children():
            model.add_module(part, module)
        # Which functions fold into thresholds depends on the norms, and fresh ones are all alike.
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
                torch.nn.init.normal_(norm.bias, std=0.2)
        images = torch.randint(256, (_EXAMPLES, *shape)).float()
        crops = images if subject.is_stack or name == "vit" else images[..., :_CALIBRATION_SIZE, :_CALIBRATION_SIZE]
        reestimate(model, [crops])
        quantized = quantize(model, crops, weights=weights, activations=activations)
        reestimate(quantized, [crops])
        return compile(quantized, images[:1])


def _text_encoder(width: int, depth: int, heads: int, weights: str, activations: str) -> "Program":
    import torch

    from tritlab.lower import compile
    from tritlab.nets.attention import TextEncoder
    from tritlab.quant import quantize

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = TextEncoder(width, depth, heads)
        ids = torch.randint(model.words.num_embeddings, (_EXAMPLES, 16))
        example = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        quantized = quantize(model, example, weights=weights, activations=activations)
        return compile(quantized, example, max_length=model.positions.num_embeddings)
