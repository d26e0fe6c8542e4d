"""`nn.MultiheadAttention` with its products as layers, so that they can be quantized."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tritlab.quant.projections import Projection


class OpenAttention(nn.MultiheadAttention):
    """Computes what its base does. Its input layers are `in_proj`, or else `q_proj`, `k_proj` and `v_proj`."""

    def add_projections(self) -> None:
        for name in ["in_proj"] if self._qkv_same_embed_dim else ["q_proj", "k_proj", "v_proj"]:
            self.add_module(name, Projection(self, f"{name}_weight"))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if query.dim() not in (2, 3):
            raise ValueError(f"attention takes a query of two or three axes, not {query.dim()}.")
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal is a hint that attn_mask is causal, and needs that mask.")
        is_batched = query.dim() == 3
        given = {id(x): x if self.batch_first and is_batched else _batch_first(x) for x in (query, key, value)}
        q, k, v = self._project(given[id(query)], given[id(key)], given[id(value)])
        mask = self._mask(attn_mask, key_padding_mask, q)
        k, v, mask = self._with_extra_keys(k, v, mask)
        q, k, v = (x.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for x in (q, k, v))
        dropout = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.transpose(2, 3)
            if mask is not None:
                scores = scores + mask
            weights = functional.dropout(scores.softmax(-1), dropout, self.training)
        if weights is not None and self.training:
            y = weights @ v
        else:
            y = functional.scaled_dot_product_attention(q, k, v, mask, dropout)
        y = self.out_proj(y.transpose(1, 2).flatten(2))
        if weights is not None and average_attn_weights:
            weights = weights.mean(dim=1)
        if not is_batched:
            return y[0], None if weights is None else weights[0]
        if not self.batch_first:
            y = y.transpose(0, 1).contiguous()
        return y, weights

    def _project(self: Any, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if not self._qkv_same_embed_dim:
            biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
            parts = zip(("q_proj", "k_proj", "v_proj"), (query, key, value), biases, strict=True)
            return [getattr(self, name)(x, getattr(self, f"{name}_weight"), bias) for name, x, bias in parts]
        # Neighbours that read the same tensor share one product.
        inputs, width, projected = (query, key, value), self.embed_dim, list[Tensor]()
        with self.in_proj.unchanging():
            while (first := len(projected)) < 3:
                end = next((place for place in range(first, 3) if inputs[place] is not inputs[first]), 3)
                rows = None if end - first == 3 else range(first * width, end * width)
                projected += self.in_proj(inputs[first], self.in_proj_weight, self.in_proj_bias, rows).split(width, -1)
        return projected

    def _mask(self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, q: Tensor) -> Tensor | None:
        """Return what is added to the scores, of (batch, heads, queries, keys) where a side may be 1."""
        parts = []
        if attn_mask is not None and attn_mask.dim() == 3:
            parts.append(attn_mask.unflatten(0, (len(q), self.num_heads)))
        elif attn_mask is not None:
            parts.append(attn_mask[None, None])
        if key_padding_mask is not None:
            parts.append(key_padding_mask.reshape(len(q), 1, 1, -1))
        if any(part.dtype != torch.bool and not part.is_floating_point() for part in parts):
            raise TypeError("attention takes masks of booleans or of floats.")
        added = [
            x if x.is_floating_point() else torch.zeros_like(x, dtype=q.dtype).masked_fill(x, -math.inf) for x in parts
        ]
        return sum(added[1:], added[0]).to(q.dtype) if added else None

    def _with_extra_keys(self, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        extras: list[Any] = []
        if self.bias_k is not None:
            extras.append((self.bias_k, self.bias_v))
        if self.add_zero_attn:
            zeros = k.new_zeros(1, 1, self.embed_dim)
            extras.append((zeros, zeros))
        for key, value in extras:
            k = torch.cat([k, key.to(k.dtype).expand(len(k), 1, -1)], 1)
            v = torch.cat([v, value.to(v.dtype).expand(len(v), 1, -1)], 1)
            mask = None if mask is None else torch.cat([mask, torch.zeros_like(mask[..., :1])], -1)
        return k, v, mask


def _batch_first(x: Tensor) -> Tensor:
    return x.transpose(0, 1) if x.dim() == 3 else x[None]
