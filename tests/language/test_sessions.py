"""Feeding tokens in any parts gives the same bits, on every backend and on any number of threads."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tritlab
from support import decoders, language
from support.language import IDS, SMALL
from support.models import Call
from tritlab import mapping, store
from tritlab.ir import ops, reference
from tritlab.ir.builder import Builder, apply
from tritlab.ir.types import Levels
from tritlab.ir.weights import Weights
from tritlab.runtime import graph_of

PARTS = [[150], [1] * 150, [1, 2, 60, 1, 1, 64, 3, 18], [129, 21]]


def same_bits(ours, theirs):
    np.testing.assert_array_equal(ours.view(np.uint32), theirs.view(np.uint32))


def check_parts(program, expected):
    for backend in tritlab.backends():
        for parts, threads in zip(PARTS, (1, 2, 3, 1), strict=True):
            if backend == "reference" and len(parts) == 150:
                continue
            session, ends = program.session(threads=threads, backend=backend), np.cumsum(parts)
            same_bits(
                np.stack([session.feed(IDS[end - n : end]) for n, end in zip(parts, ends, strict=True)]),
                expected[ends - 1],
            )


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    language.unpacked("bitnet", run=36, **SMALL, tie_word_embeddings=True).save_pretrained(folder)
    return tritlab.convert(folder)


def test_a_converted_model(program):
    check_parts(program, program.run(IDS[None], backend="reference")[0])


@pytest.mark.parametrize(("heads", "shared", "width"), [(7, 1, 128), (3, 3, 34), (10, 2, 64)])
def test_heads_of_any_kind_shared_among_threads(tmp_path, heads, shared, width):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": shared, "head_dim": width, "num_hidden_layers": 1}
    language.unpacked(**SMALL | sizes | {"hidden_size": 420, "intermediate_size": 900}).save_pretrained(tmp_path)
    program = tritlab.convert(tmp_path)
    check_parts(program, program.run(IDS[None], backend="reference")[0])


@pytest.mark.parametrize(
    ("kind", "settings", "mask"),
    [
        ("llama", SMALL | {"tie_word_embeddings": True, "rope_parameters": language.LLAMA3}, True),
        ("qwen2", SMALL, False),
        ("qwen3", SMALL | {"head_dim": 16}, True),
        ("gpt2", {"vocab_size": 300, "n_embd": 48, "n_layer": 2, "n_head": 3, "n_positions": 150}, True),
    ],
)
@pytest.mark.slow
def test_a_compiled_model_gives_the_bits_of_torch(kind, settings, mask):
    model, program = language.compiled(language.float_model(kind, **settings), mask)
    assert program.exact
    check_parts(program, language.logits(model))


def test_gpt2_keeps_its_state():
    model = language.float_model("gpt2", vocab_size=300, n_embd=48, n_layer=1, n_head=3)
    quantized = tritlab.quantize(model, torch.tensor(IDS[None]), weights="int8").eval()
    state = quantized.state_dict()
    assert "transformer.h.0.mlp.c_fc.weight_quantizer.fitted_step" in state
    assert all(torch.equal(state[key], value) for key, value in model.state_dict().items())
    assert language.error(language.logits(quantized), language.logits(model)) < 0.05
    for again in tritlab.restore(model, state), pickle.loads(pickle.dumps(quantized)):
        same_bits(language.logits(again.eval()), language.logits(quantized))


def _attended(x, **options):
    return functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], **options)[:, 0]


def _band(length):
    return torch.ones(length, length, dtype=torch.bool).tril().triu(-3)


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (_attended, "see later ones"),
        (lambda x: _attended(x, attn_mask=_band(x.shape[1])), "sliding window"),
        (lambda x: x - x.mean(1, keepdim=True), "mixes tokens"),
        (lambda x: (x @ x.mT).softmax(-1) @ x, "mixes tokens"),
        (lambda x: x.mT.reshape(x.shape), "mixes tokens"),
        (lambda x: x[:, -1:], "no row of scores for each token"),
    ],
)
def test_a_model_that_is_not_causal_has_no_session(middle, message):
    model = Call(lambda m, ids: m.out(middle(m.words(ids))), words=nn.Embedding(30, 8), out=nn.Linear(8, 30))
    ids = torch.randint(30, (2, 9))
    program = tritlab.compile(tritlab.quantize(model, ids), ids, max_length=20)
    with pytest.raises(tritlab.Error, match=message):
        program.session()


def test_a_call_that_fails_leaves_the_session_usable(program):
    session, expected = program.session(), program.run(IDS[None])[0]
    session.feed(IDS[:100])
    refused = {"context is full: it takes 200 tokens, and this would make 250": IDS, "no token 300": [5, 300]}
    refused |= {"no token -1": [-1], "no token to go on": [], "integers": [1.5], "one list": [[1, 2]]}
    for message, ids in refused.items():
        with pytest.raises(tritlab.Error, match=message):
            session.feed(ids)
    same_bits(session.feed(IDS[100:]), expected[-1])
    session.feed(IDS[:50])
    session.rewind(33)
    same_bits(session.feed(IDS[33:35]), expected[34])
    assert session.tokens == IDS[:35].tolist()


def test_a_saved_program_is_mapped_and_gives_the_same_bits(program, tmp_path, monkeypatch):
    program.save(tmp_path / "lm.trit")
    monkeypatch.setattr(store, "_LEAST_MAPPED_FILE", 0)
    monkeypatch.setattr(mapping, "_LEAST_MAPPED", 100)
    loaded = tritlab.load(tmp_path / "lm.trit")
    assert mapping.is_mapped(next(n.op.weights.data for n in graph_of(loaded).nodes if isinstance(n.op, ops.Dense)))
    assert len({n.op.table for n in graph_of(loaded).nodes if type(n.op) in ops.TABLES}) == 1
    loaded.save(tmp_path / "lm.trit")
    for each in loaded, pickle.loads(pickle.dumps(loaded)):
        same_bits(each.session(backend="scalar").feed(IDS), program.session().feed(IDS))
    assert loaded.max_length == 200
    for place in range(-1, -20_000, -1999):
        data = bytearray((tmp_path / "lm.trit").read_bytes())
        data[place] ^= 0xFF
        (tmp_path / "damaged.trit").write_bytes(data)
        with pytest.raises(tritlab.Error, match="do not match their checksum"):
            tritlab.load(tmp_path / "damaged.trit")


@pytest.mark.parametrize(("bits", "block"), decoders.TABLES)
def test_tables_on_every_backend(bits, block):
    for graph, given, truth in decoders.table_cases(bits, block):
        program = tritlab.Program(graph)
        expected = program.run(given, backend="reference")
        assert language.error(expected, truth) < 2e-4
        for backend in tritlab.backends():
            same_bits(program.run(given, backend=backend), expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_decoders_give_the_bits_of_a_pass_without_a_cache(seed):
    graph, inputs = decoders.decoder_case(seed)
    for backend in tritlab.backends():
        session = tritlab.Program(graph).session(backend=backend)
        logits = [session.feed(part) for part in np.split(inputs[0][0], [1, 8, 9, 70])]
        same_bits(np.stack(logits), reference.run(graph, *inputs)[0][0, [0, 7, 8, 69, 89]])


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("fan_in", [131, 2560, 70_001])
def test_a_lone_token_does_not_wrap(sign, fan_in):
    builder, levels = Builder(), Levels(-128, 127)
    weights = Weights.pack(np.full((70, fan_in), sign) * (np.arange(70)[:, None] % 3 - 1), Levels(-1, 1))
    y = apply(ops.Dense(weights=weights), apply(ops.Quantize(1.0, levels), builder.input((fan_in,))))
    program = tritlab.Program(builder.graph(y))
    for backend in tritlab.backends():
        for value in 127, -128:
            expected = value * fan_in * weights.unpack()[:, 0].astype(int)
            np.testing.assert_array_equal(program.run(np.full((1, fan_in), value), backend=backend)[0], expected)
