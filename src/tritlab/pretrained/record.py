"""What is known of a trained model beside its weights."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from tritlab.ir.preprocessing import Preprocessing


@dataclass(frozen=True)
class Pretrained:
    """A model of images has a shape and a preprocessing, and one of text a tokenizer, as far as those were found."""

    model: nn.Module
    classes: list[str] | None = None
    image_shape: tuple[int, ...] | None = None
    preprocessing: Preprocessing | None = None
    tokenizer: Any = None  # a `tokenizers.Tokenizer`
    max_length: int | None = None
    #: Of a causal language model: the tokenizer as it was given, with its special tokens and its chat template.
    wording: Any = None
