"""Writing text: tokenizers, chat templates, stop tokens and sampling."""

import io
import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import tritlab
from support import language
from support.language import IDS, SMALL
from tritlab.ir.language import Language
from tritlab.runtime import graph_of
from tritlab.runtime.sampling import Sampler
from tritlab.runtime.wording import Wording

CHAT = [{"role": "user", "content": "talk of {{ this }}"}]


@pytest.fixture(scope="module")
def pair():
    return language.compiled(language.float_model(**SMALL), max_length=80, tokenizer=language.tokenizer())


def changed(program, **changes):
    graph = graph_of(program)
    return tritlab.Program(replace(graph, language=replace(graph.language, **changes)))


@pytest.mark.slow
def test_greedy_text_is_that_of_transformers(pair):
    (model, program), tokenizer = pair, language.tokenizer()
    chat = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    for prompt, ids in ("the user", tokenizer.encode("the user")), (CHAT, chat):
        options = {"max_new_tokens": 12, "do_sample": False, "use_cache": False, "eos_token_id": [1, 2]}
        written = model.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist()
        assert list(program.generate(ids, max_tokens=12)) == [token for token in written if token not in (1, 2)]
        assert "".join(program.generate(prompt, max_tokens=12)) == tokenizer.decode(written, skip_special_tokens=True)


def test_a_stop_token_ends_the_text(pair):
    assert graph_of(pair[1]).language.stops == (1, 2)
    written = list(pair[1].generate(IDS[:5], max_tokens=9))
    assert list(changed(pair[1], stops=(written[4],)).generate(IDS[:5])) == written[: written.index(written[4])]


def test_a_session_reuses_what_it_holds_and_survives_a_full_context(pair):
    program, written = changed(pair[1], stops=()), []
    session = program.session()
    with pytest.raises(tritlab.Error, match="context is full"):
        written.extend(session.generate(IDS[:70]))
    assert len(written) == 11
    for prompt in IDS[:70], IDS[:30], [*IDS[:20], 7, 8]:
        assert list(session.generate(prompt, max_tokens=5)) == list(program.generate(prompt, max_tokens=5))


def test_a_seed_repeats_the_draws(pair):
    texts = ["".join(pair[1].generate("the", max_tokens=20, temperature=1.0, top_p=0.9, seed=s)) for s in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [1, 5, 3, 1]),
        (1, 0.7, [0, 5, 3, 0]),
        (0.5, 1, [1, 25, 9, 1]),
        (1, 1e-9, [0, 1, 0, 0]),
        (1e-320, 1, [0, 1, 0, 0]),
    ],
)
def test_draws_follow_their_probabilities(temperature, top_p, expected):
    sampler, logits = Sampler(temperature, top_p, 0), np.log(np.float32([1, 5, 3, 1]))
    shares = np.bincount([sampler(logits) for _ in range(4000)], minlength=4) / 4000
    np.testing.assert_allclose(shares, np.divide(expected, sum(expected)), atol=0.025)
    assert not shares[np.equal(expected, 0)].any()


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"top_p": 0}, {"seed": -1}, {"max_tokens": 2.5}, {"threads": 0}]
)
def test_bad_settings_are_refused_at_the_call(pair, options):
    with pytest.raises(tritlab.Error, match=next(iter(options))):
        pair[1].generate("the", **options)


def test_a_character_of_several_tokens_comes_whole():
    tokenizer, text = language.tokenizer(), " naïve 🙂 字"
    pieces = list(Wording(tokenizer.backend_tokenizer.to_str(), Language()).pieces([5], tokenizer.encode(text)))
    assert "".join(pieces) == text
    assert "🙂" in pieces


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ 'a' * 99999999999 }}", "too large"),
        ("{% include 'config.json' %}", "fails"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "fails"),
        (None, "no chat template"),
    ],
)
def test_a_template_stays_in_its_sandbox(pair, template, message):
    with pytest.raises(tritlab.Error, match=message):
        changed(pair[1], template=template).generate(CHAT)


def test_the_commands(pair, tmp_path, cli, monkeypatch):
    program, path = changed(pair[1], stops=()), tmp_path / "lm.trit"
    program.save(path)
    assert cli("generate", path, "the", "--max-tokens", 6).out == "".join(program.generate("the", max_tokens=6)) + "\n"
    first = "".join(program.generate(CHAT, max_tokens=4))
    later = [*CHAT, {"role": "assistant", "content": first}, {"role": "user", "content": "and"}]
    second, line = "".join(program.generate(later, max_tokens=4)), CHAT[0]["content"]
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{line}\n{'x ' * 90}\nand\n/clear\n{line}\n/exit\nmore\n"))
    outcome = cli("chat", path, "--max-tokens", 4)
    assert (outcome.status, outcome.out) == (0, f"{first}\n{second}\n{first}\n")
    assert "context is full" in outcome.err
    monkeypatch.setattr("sys.stdin", io.StringIO(line))
    assert json.loads(cli("chat", path, "--max-tokens", 4, "--json").out) == {"messages": later[:2]}
    assert json.loads(cli("generate", path, "the", "--max-tokens", 0, "--json").out) == {"text": ""}

    tritlab.Program(replace(graph_of(program), preprocessing=None)).save(path)
    assert cli("generate", path, "5 6", "--max-tokens", 3).out.split() == list(
        map(str, program.generate([5, 6], max_tokens=3))
    )
    assert "no tokenizer" in cli("generate", path, "the").err
    assert "no chat template" in cli("chat", path).err


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", SMALL | {"tie_word_embeddings": True}),
        ("gpt2", {"vocab_size": 300, "n_embd": 72, "n_layer": 2, "n_head": 3}),
    ],
)
@pytest.mark.slow
def test_compressing_a_causal_model_gives_a_program_that_chats(kind, settings, tmp_path, cli):
    model, tokenizer = language.float_model(kind, **settings), language.tokenizer()
    for each in model, tokenizer:
        each.save_pretrained(tmp_path / "model")
    (tmp_path / "text.txt").write_text(tokenizer.decode(np.random.default_rng(0).integers(3, 300, 1500)))
    options = "--bits", 12, "--steps", 3, "--max-length", 200, "--out", tmp_path / "out"
    outcome = cli("compress", tmp_path / "model", "--data", tmp_path / "text.txt", *options)
    assert "nats a token" in outcome.out, outcome.err
    assert "0 inputs differ" in outcome.out
    program = tritlab.load(tmp_path / "out/model.trit")
    assert language.error(program.session().feed(IDS[:60]), language.logits(model, IDS[:60])[-1]) < 0.15
    assert (tmp_path / "out/model.trit").stat().st_size * 8 <= 12 * model.num_parameters()
    assert next(program.generate(CHAT))
    weights = {node.op.weights for node in graph_of(program).nodes if hasattr(node.op, "weights")}
    assert [each.shape for each in weights].count((300, 72)) == 1


@pytest.mark.slow
def test_the_example_trains_and_writes(tmp_path, monkeypatch, capsys):
    words = np.random.default_rng(0).choice(["to", "be", "or", "not", "that", "is"], 4000)
    (tmp_path / "text.txt").write_text(" ".join(words))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["train.py", "text.txt", "--steps", "3"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/language/train.py"), run_name="__main__")
    assert "ternary: perplexity" in capsys.readouterr().out
    assert len(list(tritlab.load("lm.trit").generate([5], max_tokens=9))) == 9
