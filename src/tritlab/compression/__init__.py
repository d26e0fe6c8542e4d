"""Post-training quantization (PTQ) without labels: measure, allocate bits, round with error feedback, and distil."""

from tritlab.compression.pipeline import compress, sensitivity

__all__ = ["compress", "sensitivity"]
