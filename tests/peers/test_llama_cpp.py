"""Converted GGUF files against llama.cpp. `make test-llama-cpp` builds it and runs these."""

import ctypes

import numpy as np
import pytest

import tritlab
from support import language
from support.language import IDS, IN_BLOCKS

pytestmark = pytest.mark.llama_cpp


@pytest.fixture
def library():
    import llama_cpp

    return llama_cpp


def check(library, path):
    peer = library.Llama(str(path), n_ctx=200, logits_all=True, verbose=False)
    peer.eval(IDS.tolist())
    # Each engine rounds the layers' inputs to 8 bits in its own way.
    assert language.error(tritlab.convert(path).run(IDS[None])[0], peer.scores[: len(IDS)]) < 0.05


@pytest.mark.parametrize(
    ("kind", "layers", "table", "options"),
    [
        ("llama", "TQ2_0", "F16", {"keys": {"rope.freq_base": None}}),
        ("llama", "TQ1_0", "Q8_0", {"tensors": {"rope_freqs.weight": np.linspace(1, 8, 32, dtype=np.float32)}}),
        ("llama", "TQ2_0", "Q4_K", {"keys": {"rope.scaling.factor": 4.0}}),
        ("llama", "TQ2_0", "Q4_0", {"keys": {"rope.scaling.factor": 4.0, "rope.scaling.type": "none"}}),
        ("bitnet", "TQ2_0", "Q6_K", {"tensors": {"blk.0.attn_v.scale": np.float32([3])}}),
    ],
)
def test_the_logits_agree(library, tmp_path, kind, layers, table, options):
    model = language.unpacked(kind, 256, **IN_BLOCKS, tie_word_embeddings=kind == "bitnet")
    check(library, language.save_gguf(tmp_path / "m.gguf", model, layers, table, **options))


def test_a_file_that_llama_cpp_quantized(library, tmp_path):
    path = language.save_gguf(tmp_path / "float.gguf", language.unpacked(**IN_BLOCKS), "F16", "F16")
    settings = library.llama_model_quantize_default_params()
    settings.ftype = library.LLAMA_FTYPE_MOSTLY_TQ2_0
    assert library.llama_model_quantize(bytes(path), bytes(tmp_path / "m.gguf"), ctypes.byref(settings)) == 0
    check(library, tmp_path / "m.gguf")
