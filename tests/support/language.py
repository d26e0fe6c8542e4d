"""Small ternary language models, saved by transformers and by the gguf package, and small causal float ones."""

import json

import gguf
import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from transformers.integrations import bitnet

import tritlab

SIZES = {"vocab_size": 300, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
SMALL = SIZES | {"hidden_size": 72, "intermediate_size": 100, "max_position_embeddings": 200}
IN_BLOCKS = SIZES | {"hidden_size": 256, "intermediate_size": 512, "max_position_embeddings": 200}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}\n{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
IDS = np.random.default_rng(0).integers(3, 300, 150)


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def tokenizer():
    inner = tokenizers.ByteLevelBPETokenizer()
    text = ["the user and the assistant talk of this and that, and then of other things"] * 2
    inner.train_from_iterator(text, 300, 1, False, ["<s>", "</s>", "<|im_end|>"])
    inner.add_tokens([f"<{place}>" for place in range(inner.get_vocab_size(), 300)])
    whole = tokenizers.Tokenizer.from_str(inner.to_str())
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=whole, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


def tokenizer_keys(original):
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": original.convert_ids_to_tokens(range(300)),
        "tokenizer.ggml.token_type": [3, 3, 3] + [1] * 297,
        "tokenizer.ggml.merges": list(
            map(" ".join, json.loads(original.backend_tokenizer.to_str())["model"]["merges"])
        ),
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 1,
        "tokenizer.chat_template": TEMPLATE,
    }


def blocks_of(model):
    return {name: each for name, each in model.named_modules() if name.endswith("_proj")}


@torch.no_grad()
def float_model(kind="llama", **settings):
    """Its norms, biases and attention all matter, unlike those of a new model."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, bos_token_id=0, eos_token_id=1, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, each in model.named_parameters():
        if each.dim() == 1:
            each.add_(0.2 * torch.randn_like(each))
        else:
            each.normal_(0, 1 if "embed" in name or "wte" in name else each.shape[1] ** -0.5)
    return model


@torch.no_grad()
def unpacked(kind="llama", run=None, **settings):
    """A model whose float weights are ternary, with a scale for each `run` of columns, or else one."""
    model = float_model(kind, **settings)
    for layer in blocks_of(model).values():
        w = layer.weight
        scales = (
            1 + torch.rand(len(w), -(-w.shape[1] // run)).repeat_interleave(run, 1)[:, : w.shape[1]] if run else 1.3
        )
        w.copy_((w / w.abs().mean()).round().clamp(-1, 1) * (scales * w.abs().mean()).half())
    return model


@torch.no_grad()
def save_quantized(folder, model, **how):
    """Turn a model's layers into transformers' own ternary ones, and save it."""
    config, state = transformers.BitNetQuantConfig(**how), model.state_dict()
    bitnet.replace_with_bitnet_linear(model, ["lm_head", *(config.modules_to_not_convert or [])], config)
    packed = {}
    for name, layer in blocks_of(model).items():
        if type(layer) is torch.nn.Linear:
            continue
        w = state[f"{name}.weight"]
        if config.use_rms_norm:
            state[f"{name}.rms_norm.weight"] = 1 + 0.2 * torch.randn(w.shape[1])
        if config.quantization_mode == "offline":
            mean, divides = w.abs().mean()[None], config.linear_class == "bitlinear"
            trits = (w / mean).round().clamp(-1, 1)
            packed[f"{name}.weight"] = bitnet.pack_weights(trits.clone())
            state[f"{name}.weight"] = packed[f"{name}.weight"] if divides else trits
            state[f"{name}.weight_scale"], layer.dtype = 1 / mean if divides else mean, torch.float32
    model.load_state_dict(state, assign=True)
    model.config.quantization_config = config.to_dict()
    model.config.save_pretrained(folder)
    safetensors.torch.save_file({k: v.clone() for k, v in (state | packed).items()}, folder / "model.safetensors")


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@torch.no_grad()
def logits(model, ids=IDS):
    with torch.compiler.set_stance("force_eager"):
        return model(torch.tensor(ids)[None]).logits[0].numpy()


def random_blocks(kind, shape):
    """Return rows of any type of GGUF, of which the gguf package can write only some."""
    kind, random = gguf.GGMLQuantizationType[kind], np.random.default_rng(0)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(shape[0], shape[1] // block, size), dtype=np.uint8)
    places = {"Q2_K": [80, 82], "Q3_K": [108], "Q6_K": [208]}.get(kind.name, [0, 2])
    for place in places:
        blocks[:, :, place : place + 2] = (
            random.uniform(1e-3, 3e-3, (*blocks.shape[:2], 1)).astype("<f2").view(np.uint8)
        )
    return blocks.reshape(shape[0], -1)


def _i2_s(w):
    ranks = (np.sign(w) + 1).astype(np.uint8).reshape(-1, 4, 32)
    packed = ranks[:, 0] << 6 | ranks[:, 1] << 4 | ranks[:, 2] << 2 | ranks[:, 3]
    return np.concatenate([packed.ravel(), np.full(8, np.abs(w).max(), "<f4").view(np.uint8)])


@torch.no_grad()
def save_gguf(path, model, layers="TQ2_0", table="F32", architecture=None, keys=None, tensors=None):
    """Write an `unpacked` model. Its tables are set to what the file's stand for."""
    config, architecture = model.config, architecture or model.config.model_type
    writer = gguf.GGUFWriter(path, architecture)
    given = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
        "vocab_size": config.vocab_size,
    }
    for key, value in (given | {"tokenizer.ggml.model": "no_vocab"} | (keys or {})).items():
        if value is not None:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key if key.startswith("tokenizer") else f"{architecture}.{key}", value, kind)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        w, (stem, _, ending), parts = parameter.numpy(), name.rpartition("."), name.split(".")
        own = parts[-2] if "layers" in parts else None
        target = f"blk.{parts[2]}.{own}.{ending}" if "sub_norm" in name else f"{names.get_name(stem)}.{ending}"
        if architecture == "llama" and own in ("q_proj", "k_proj"):
            w = w.reshape(-1, 2, config.head_dim // 2, *w.shape[1:]).swapaxes(1, 2).reshape(w.shape)
        kind = "F32" if w.ndim == 1 else layers if own else table
        if kind == "I2_S":
            writer.add_tensor_info(target, w.shape, w.dtype, w.size // 4 + 32, raw_dtype=36)
            writer.tensors[-1][target].tensor = _i2_s(w)
            continue
        type_ = gguf.GGMLQuantizationType[kind]
        data = random_blocks(kind, w.shape) if kind.endswith("_K") else gguf.quantize(w, type_)
        if w.ndim == 2 and not own:
            parameter.copy_(torch.tensor(gguf.dequantize(data, type_)))
        writer.add_tensor(target, data, raw_dtype=type_)
    for name, array in (tensors or {}).items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def compiled(model, mask=False, max_length=150, **options):
    """Return a quantized model and its program."""
    ids = torch.tensor(IDS[:20]).view(2, -1)
    example = {"input_ids": ids} | ({"attention_mask": torch.ones_like(ids)} if mask else {})
    quantized = tritlab.quantize(model, example).eval()
    return quantized, tritlab.compile(quantized, example, max_length=max_length, **options)
