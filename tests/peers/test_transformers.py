"""The `Trainer` of transformers, and the way back from `save_model` that docs/guides/frameworks.md gives."""

import pytest
import safetensors.torch
import torch

import tritlab
from support import assert_same_bits

pytestmark = pytest.mark.peers


def resnet(transformers):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic", num_labels=3)
    return transformers.ResNetForImageClassification(config), {"pixel_values": torch.randn(8, 3, 16, 16)}


def convnext(transformers):
    config = transformers.ConvNextConfig(num_stages=1, hidden_sizes=[8], depths=[1], num_labels=3)
    return transformers.ConvNextForImageClassification(config), {"pixel_values": torch.randn(8, 3, 16, 16)}


def vit(transformers):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(**sizes, image_size=16, patch_size=8, num_labels=3)
    return transformers.ViTForImageClassification(config), {"pixel_values": torch.randn(8, 3, 16, 16)}


def tied_llama(transformers):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.LlamaConfig(**sizes, vocab_size=11, tie_word_embeddings=True, use_cache=False)
    return transformers.LlamaForCausalLM(config), {"input_ids": torch.randint(11, (8, 5))}


@pytest.mark.parametrize("build", [resnet, convnext, vit, tied_llama])
def test_a_trained_model_comes_back_from_save_model(build, tmp_path):
    import transformers

    class Attach(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, model, optimizer, **_):
            self.handle = tritlab.attach(model, optimizer, steps=state.max_steps)

    original, example = build(transformers)
    model, callback = tritlab.quantize(original, example, method="ana"), Attach()
    ((key, inputs),) = example.items()
    rows = [{key: one, "labels": one if key == "input_ids" else index % 3} for index, one in enumerate(inputs)]
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=4, learning_rate=0.01, use_cpu=True, report_to=[], disable_tqdm=True, save_strategy="no"
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[callback])
    trainer.train()
    assert callback.handle.progress == 1
    trainer.save_model(tmp_path)

    other = {key: inputs.flip(0)[:3] // 2}
    back = tritlab.quantize(type(original).from_pretrained(tmp_path), other, method="ana")
    if build is vit:  # whose keys are renamed on saving
        with pytest.raises(RuntimeError, match="Missing key"):
            safetensors.torch.load_model(back, tmp_path / "model.safetensors")
        trainer.model.save_pretrained(tmp_path, save_original_format=False)
        back = tritlab.quantize(type(original).from_pretrained(tmp_path), other, method="ana")
    safetensors.torch.load_model(back, tmp_path / "model.safetensors")
    expected = model.eval()(**example).logits.detach()
    assert_same_bits(back.eval()(**example).logits.detach(), expected)
    if build in (resnet, convnext):
        assert_same_bits(tritlab.compile(back, example).run(inputs.numpy()), expected)
