"""Checkpoints that transformers and the gguf package wrote, against transformers' logits."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

import tritlab
from support import language
from support.language import IDS, IN_BLOCKS, LLAMA3, SMALL
from tritlab.conversion import tables
from tritlab.ir import ops
from tritlab.runtime import graph_of

# Rounding each layer's input to 8 bits gives up to 3% here. A wrong activation, rotation or scale gives 20% or more.
CLOSE = 0.04


def check(source, model, **options):
    program = tritlab.convert(source, **options)
    assert language.error(program.run(IDS[None])[0], language.logits(model)) < CLOSE
    return program


@pytest.mark.parametrize(
    ("kind", "settings", "how"),
    [
        ("bitnet", {"tie_word_embeddings": True}, {"linear_class": "autobitlinear"}),
        ("bitnet", {}, {"linear_class": "autobitlinear", "quantization_mode": "online"}),
        ("llama", {"rope_parameters": LLAMA3, "head_dim": 16}, {}),
        ("llama", {"attention_bias": True, "mlp_bias": True}, {"use_rms_norm": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True}, {"linear_class": "autobitlinear"}),
        ("llama", {"hidden_act": "gelu"}, {"modules_to_not_convert": ["model.layers.1.mlp", "o_proj"]}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}}, {}),
    ],
)
def test_each_packing_and_scale_convention(tmp_path, kind, settings, how):
    model = language.float_model(kind, **SMALL, **settings)
    language.save_quantized(tmp_path, model, **how)
    check(tmp_path, model)


@pytest.mark.parametrize(("dtype", "run"), [(torch.float16, None), (torch.bfloat16, 24), (torch.float32, 36)])
def test_unpacked_weights_in_shards(tmp_path, dtype, run):
    model = language.unpacked(run=run, **SMALL).to(dtype)
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    check(tmp_path, type(model).from_pretrained(tmp_path, dtype=torch.float32))


def test_an_older_configuration_means_the_same(tmp_path):
    model = language.unpacked(**SMALL, rope_parameters=LLAMA3)
    model.save_pretrained(tmp_path)
    scaling = {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    language.change_config(tmp_path, rope_parameters=None, rope_scaling=scaling, rope_theta=500, torch_dtype="float16")
    check(tmp_path, model)


def scaled_weights(graph, value):
    scaling = next(node for node in graph.nodes if value in node.inputs)
    scales = [graph.nodes[x].op.array for x in scaling.inputs[1:]]
    return scaling.op.apply(graph.nodes[value].op.weights.unpack().T[None].astype(np.float32), *scales)[0].T


@pytest.mark.parametrize(
    ("kind", "architecture", "settings", "layers", "run"),
    [
        ("llama", None, {"attention_bias": True}, "TQ2_0", None),
        ("llama", None, {}, "TQ2_0", 256),
        ("llama", None, {"tie_word_embeddings": True}, "TQ1_0", 256),
        ("llama", None, {}, "F16", 128),
        ("bitnet", None, {"hidden_act": "silu", "tie_word_embeddings": True}, "TQ2_0", None),
        ("bitnet", "bitnet-b1.58", {"tie_word_embeddings": True}, "I2_S", None),
    ],
)
def test_gguf_keeps_every_trit_and_scale(tmp_path, kind, architecture, settings, layers, run):
    model = language.unpacked(kind, run, **IN_BLOCKS, **settings)
    graph = graph_of(check(language.save_gguf(tmp_path / "m.gguf", model, layers, "F16", architecture), model))
    for name, layer in language.blocks_of(model).items():
        parts = [v for v, node in enumerate(graph.nodes) if node.name == name and isinstance(node.op, ops.Dense)]
        weights = [scaled_weights(graph, value) for value in parts]
        np.testing.assert_array_equal(np.hstack(weights), layer.weight.detach())
        assert len(parts) == (layer.in_features // run if run else 1)


def test_gguf_defaults_and_rotary_factors(tmp_path):
    settings = IN_BLOCKS | {"num_key_value_heads": 4, "rope_parameters": LLAMA3 | {"rope_theta": 1e4}}
    model = language.unpacked(**settings)
    factors = (1e4 ** (-np.arange(0, 64, 2) / 64) / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32)
    keys = dict.fromkeys(["rope.freq_base", "attention.head_count_kv", "vocab_size"])
    check(language.save_gguf(tmp_path / "m.gguf", model, keys=keys, tensors={"rope_freqs.weight": factors}), model)


def test_the_activation_can_be_set(tmp_path):
    model = language.unpacked("bitnet", **IN_BLOCKS)
    path = language.save_gguf(tmp_path / "m.gguf", model)
    check(path, model, activation="relu2")
    assert language.error(tritlab.convert(path).run(IDS[None])[0], language.logits(model)) > 5 * CLOSE


@pytest.mark.parametrize("kind", tables.GGUF_TYPES)
def test_a_quantized_table_keeps_its_integers(tmp_path, kind):
    model = language.unpacked(**IN_BLOCKS | {"num_hidden_layers": 1}, tie_word_embeddings=True)
    graph = graph_of(check(language.save_gguf(tmp_path / "m.gguf", model, table=kind), model))
    lookup = next(node.op for node in graph.nodes if isinstance(node.op, ops.TableRows))
    assert language.error(lookup.apply(np.arange(300)), model.lm_head.weight.detach().numpy()) < 2e-4
    block, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    assert lookup.table.bits <= max(2, 8 * size / block)


@pytest.fixture
def folder(tmp_path):
    language.save_quantized(tmp_path, language.float_model(**SMALL))
    return tmp_path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "architecture 'mamba'"),
        ({"architectures": ["BitnetForCausalLM"]}, "BitnetForCausalLM"),
        ({"hidden_act": "xielu"}, "activation 'xielu'"),
        ({"sliding_window": 16}, "sliding_window = 16"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "yarn", "factor": 2.0}}, "rope_type 'yarn'"),
        ({"rope_parameters": {"mrope_section": [1]}}, "mrope_section"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quant_method 'gptq'"),
        ({"quantization_config": {"linear_class": "other"}}, "linear_class 'other'"),
        ({"quantization_config": {"group_size": 64}}, "group_size"),
        ({"quantization_config": None}, "no quantization_config"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight is for"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"intermediate_size": 104}, "gate_proj.weight .* has the shape"),
        ({"hidden_size": "72"}, "hidden_size .* must be a whole number"),
        ({"num_key_value_heads": 3}, "must divide"),
    ],
)
def test_what_is_not_known_is_refused_by_name(folder, changes, message):
    language.change_config(folder, **changes)
    with pytest.raises(tritlab.Error, match=message):
        tritlab.convert(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "gemma2"}, "architecture 'gemma2'"),
        ({"keys": {"expert_count": 8}}, "expert_count = 8"),
        ({"keys": {"rope.scaling.type": "yarn"}}, "scaling 'yarn'"),
        ({"keys": {"rope.dimension_count": 32}}, "rope.dimension_count"),
        ({"keys": {"block_count": None}}, "does not give llama.block_count"),
        ({"tensors": {"blk.0.attn_q_norm.weight": np.ones(64, np.float32)}}, "attn_q_norm"),
        ({"layers": "Q4_K"}, r"\(Q4_K\) are not ternary"),
    ],
)
def test_what_is_not_known_of_a_gguf_is_refused_by_name(tmp_path, options, message):
    with pytest.raises(tritlab.Error, match=message):
        tritlab.convert(language.save_gguf(tmp_path / "m.gguf", language.unpacked(**IN_BLOCKS), **options))


def test_float_models_and_damaged_files(tmp_path, folder):
    language.float_model(**SMALL).save_pretrained(tmp_path / "float")
    with pytest.raises(tritlab.Error, match=r"not ternary\. For a float model, use tritlab compress"):
        tritlab.convert(tmp_path / "float")
    path = language.save_gguf(tmp_path / "m.gguf", language.unpacked(**IN_BLOCKS))
    whole = path.read_bytes()
    for size in 0, 3, 10, 100, 900, 2500, len(whole) // 2, len(whole) - 100:
        path.write_bytes(whole[:size])
        with pytest.raises(tritlab.Error, match=r"cut short|no GGUF"):
            tritlab.convert(path)
    state = safetensors.torch.load_file(folder / "model.safetensors")
    state["model.layers.0.mlp.up_proj.weight"][0, 0] = 255
    safetensors.torch.save_file(state, folder / "model.safetensors")
    with pytest.raises(tritlab.Error, match=r"up_proj\.weight holds two bits that stand for no trit"):
        tritlab.convert(folder)
    (folder / "model.safetensors").write_bytes(b"\x10" * 99)
    with pytest.raises(tritlab.Error, match="damaged or cut short"):
        tritlab.convert(folder)


def test_a_gguf_tokenizer_gives_the_original_tokens(tmp_path):
    original = language.tokenizer()
    keys = language.tokenizer_keys(original)
    model, chat = language.unpacked(**IN_BLOCKS), [{"role": "user", "content": "that's  the 12 naïve 🙂"}]
    program = tritlab.convert(language.save_gguf(tmp_path / "m.gguf", model, keys=keys))
    session = program.session()
    list(session.generate(chat, max_tokens=1))
    assert session.tokens == original.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert graph_of(program).language.stops == (1, 2)
    with pytest.warns(UserWarning, match="'tekken'.*takes only ids"):
        tritlab.convert(language.save_gguf(tmp_path / "m.gguf", model, keys=keys | {"tokenizer.ggml.pre": "tekken"}))


def test_a_sentencepiece_vocabulary_joins_by_score(tmp_path):
    pieces = ["▁", "a", "b", "c", "ab", "bc", "▁a"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    keys = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens + [f"<{place}>" for place in range(len(tokens), 300)],
        "tokenizer.ggml.scores": [0.0] * 263 + [-2.0, -1.0, -3.0] + [-9.0] * 34,
    }
    program = tritlab.convert(language.save_gguf(tmp_path / "m.gguf", language.unpacked(**IN_BLOCKS), keys=keys))
    session = program.session()
    list(session.generate("abc é", max_tokens=1))
    assert [tokens[place] for place in session.tokens] == ["<s>", "▁a", "bc", "▁", "<0xC3>", "<0xA9>"]


def test_the_commands_import_no_torch(folder, cli):
    language.tokenizer().save_pretrained(folder)
    out = folder / "lm.trit"
    commands = [["convert", str(folder), "--out", str(out)], ["generate", str(out), "the"], ["chat", str(out)]]
    script = (
        "import sys\nfrom tritlab.cli import main\n"
        f"for arguments in {commands}:\n"
        "    try: main(arguments + ['--max-tokens', '9'] * (arguments[0] != 'convert'))\n"
        "    except SystemExit as stop: assert not stop.code\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=b"hello\n", check=True, capture_output=True)
    before = (folder / "config.json").read_bytes()
    assert "would be lost" in cli("convert", folder, "--out", folder / "config.json").err
    assert (folder / "config.json").read_bytes() == before
    for command in (
        ["export", out, "--to", "onnx", "--out", folder / "x"],
        ["bench", out],
        ["analyze", out],
        ["run", out, "a"],
    ):
        assert "language model" in cli(*command).err
