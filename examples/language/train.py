"""Train a small ternary Llama on a text file, beside its float baseline, and save its program.

    python examples/language/train.py shakespeare.txt --out lm.trit
    tritlab generate lm.trit "ROMEO:" --temperature 0.8

Both models share the first third of the steps, in float. The last twentieth of the text is held out.
"""

import argparse
import copy
import math
from pathlib import Path

import tokenizers
import torch
import transformers
from torch import Tensor, nn

import tritlab

VOCABULARY, LENGTH, BATCH, RATE = 512, 128, 16, 4e-3


def train(model: nn.Module, ids: Tensor, steps: range, total: int, is_quantized: bool = False) -> None:
    """Take some steps of a run whose learning rate rises briefly and then falls to 0."""
    optimizer = torch.optim.AdamW(model.parameters(), RATE, betas=(0.9, 0.95), weight_decay=0.05)
    if is_quantized:
        tritlab.attach(model, optimizer, steps=len(steps))
    model.train()
    for step in steps:
        optimizer.param_groups[0]["lr"] = RATE * min((step - steps.start + 1) / 30, 1) * (1 - step / total)
        starts = torch.randint(len(ids) - LENGTH, (BATCH, 1), generator=torch.Generator().manual_seed(step))
        batch = ids[starts + torch.arange(LENGTH)]
        model(batch, labels=batch).loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    model.eval()


def perplexity(logits: Tensor, ids: Tensor) -> float:
    return math.exp(nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--out", type=Path, default=Path("lm.trit"))
    parser.add_argument("--steps", type=int, default=900)
    options = parser.parse_args()

    text = options.text.read_text("utf-8")
    seen, unseen = text[: -len(text) // 20], text[-len(text) // 20 :]
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([seen], VOCABULARY, show_progress=False)
    ids, held_out = (torch.tensor(tokenizer.encode(part).ids) for part in (seen, unseen))
    held_out = held_out.unfold(0, LENGTH, LENGTH)

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, tie_word_embeddings=True, eos_token_id=None, **sizes)
    model, shared = transformers.LlamaForCausalLM(config), options.steps // 3
    train(model, ids, range(shared), options.steps)

    baseline = copy.deepcopy(model)
    train(baseline, ids, range(shared, options.steps), options.steps)
    with torch.no_grad():
        found = perplexity(baseline(held_out).logits, held_out)
    print(f"float:   perplexity {found:.1f}, {4 * model.num_parameters():,} bytes")

    example, table = ids[: BATCH * LENGTH].view(BATCH, LENGTH), {"weights": "int8"}
    ternary = tritlab.quantize(model, example, overrides={"model.embed_tokens": table, "lm_head": table})
    train(ternary, ids, range(shared, options.steps), options.steps, is_quantized=True)
    program = tritlab.compile(ternary, example, max_length=LENGTH, tokenizer=tokenizer)
    program.save(options.out)
    logits = torch.from_numpy(program.run(held_out.numpy()))
    print(f"ternary: perplexity {perplexity(logits, held_out):.1f}, {options.out.stat().st_size:,} bytes")
    print(unseen[:30], *program.generate(unseen[:30], max_tokens=80, temperature=0.8, seed=0), sep="")


if __name__ == "__main__":
    main()
