"""Transformer encoders of images and of text, from torch's own layers."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tritlab.errors import InputError
from tritlab.nets.sizes import check_sizes


def _blocks(width: int, depth: int, heads: int, dropout: float, norm_first: bool) -> list[nn.Module]:
    if width % heads:
        raise InputError(f"a transformer's width must be a multiple of its {heads} heads, not {width}.")
    return [
        nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=norm_first)
        for _ in range(depth)
    ]


class _Patches(nn.Module):
    """From an image to a class token and a token for each patch, with learned positions."""

    def __init__(self, input_shape: Sequence[int], width: int, patch: int) -> None:
        super().__init__()
        channels, tall, wide = input_shape
        if min(tall, wide) < patch:
            raise InputError(f"patches of {patch} pixels do not fit an image of {tall} by {wide}.")
        self.project = nn.Conv2d(channels, width, patch, patch)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, 1 + (tall // patch) * (wide // patch), width))

    def forward(self, x: Tensor) -> Tensor:
        token = self.token.expand(len(x), -1, -1)
        patches = self.project(x).flatten(2).transpose(1, 2)
        return torch.cat([token, patches], 1) + self.positions


class _First(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, 0]


def vit(
    width: int = 384,
    *,
    classes: int = 1000,
    input_shape: Sequence[int] = (3, 224, 224),
    patch: int = 16,
    depth: int = 12,
    heads: int | None = None,
    dropout: float = 0.0,
) -> nn.Sequential:
    """Return a vision transformer (Dosovitskiy et al., 2021). The defaults are ViT-S/16's, with 64 channels a head."""
    heads = max(1, width // 64) if heads is None else heads
    check_sizes(input_shape, width, classes, patch, depth, heads, dropout=dropout)
    blocks = nn.Sequential(*_blocks(width, depth, heads, dropout, norm_first=True))
    head = nn.Sequential(_First(), nn.LayerNorm(width), nn.Linear(width, classes))
    return nn.Sequential(OrderedDict(patches=_Patches(input_shape, width, patch), blocks=blocks, head=head))


class TextEncoder(nn.Module):
    """BERT's topology (Devlin et al., 2019), from ids and a mask that is 0 on padding to a vector for each token."""

    def __init__(
        self, width: int, depth: int, heads: int, words: int = 30_522, length: int = 512, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(length, width)
        for table in self.words, self.positions:
            nn.init.normal_(table.weight, std=0.02)
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.blocks = nn.ModuleList(_blocks(width, depth, heads, dropout, norm_first=False))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        x: Tensor = self.dropout(self.norm(self.words(input_ids) + self.positions(places)))
        for block in self.blocks:
            x = block(x, src_key_padding_mask=attention_mask == 0)
        return x
