"""Models with attention or recurrence: exact at every length, on every backend and in the exports."""

import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import tritlab
from support import assert_same_outputs
from support.attending import MASKED, PLACES, RECURRENT, TEXT, WORDS, tokens
from support.models import Call, arrays_in, exact_program
from tritlab.errors import CompileError, InputError

pytestmark = pytest.mark.filterwarnings("error:left in float", "error:the program is not exact")


def compiled(name, **options):
    example = tokens()
    model = tritlab.quantize(TEXT[name](), example, **options).eval()
    return model, tritlab.compile(model, example, max_length=PLACES)


def outputs(program, *inputs, **options):
    return arrays_in(program.run(tuple(x.numpy() for x in inputs), **options))


@torch.no_grad()
def check(model, program, *inputs):
    expected = arrays_in(model(*inputs))
    for backend in tritlab.backends():
        assert_same_outputs(outputs(program, *inputs, backend=backend), expected, backend)
    return expected


@pytest.mark.parametrize("name", TEXT)
@pytest.mark.sampled
def test_one_program_is_exact_at_every_length_and_so_are_its_file_and_its_onnx(name, tmp_path):
    model, program = compiled(name)
    assert program.exact
    assert program.max_length == PLACES
    program.save(tmp_path / "model.trit")
    program.export(tmp_path / "model.onnx", to="onnx")
    loaded, session = tritlab.load(tmp_path / "model.trit"), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for batch, length in (1, 1), (2, 2), (5, 7), (1, 16), (3, 17), (2, PLACES):
        inputs = tokens(batch, length)
        expected = check(model, program, *inputs)
        assert_same_outputs(outputs(loaded, *inputs, threads=2), expected)
        feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_same_outputs(session.run(None, feed), expected, "ONNX")


@pytest.mark.parametrize("name", MASKED)
@pytest.mark.sampled
def test_masked_padding_at_the_end_changes_no_bit(name):
    _, program = compiled(name)
    for length in 1, 5, 16:
        ids, mask = tokens(2, length, padded=False)
        [alone] = outputs(program, ids, mask)
        for more in 1, 11, PLACES - length:
            longer = torch.cat([ids, torch.randint(WORDS, (2, more))], 1), functional.pad(mask, (0, more))
            [padded] = outputs(program, *longer)
            assert_same_outputs([padded[:, : alone.shape[1]]], [alone], (length, more))


@pytest.mark.parametrize(
    "options",
    [
        {"activations": "ternary"},
        {"activations": "int4", "weights": "int4"},
        {"weights": "int8"},
        {"method": "ana"},
        {"method": "xnor"},
        {"method": "pact"},
        {"overrides": {"*": {"per_token": False}}},
    ],
    ids=str,
)
@pytest.mark.sampled
def test_other_levels_and_methods_are_exact(options):
    check(*compiled("encoder", **options), *tokens(2, 13))


def test_a_program_pickles_with_its_lengths():
    model, program = compiled("fused")
    check(model, pickle.loads(pickle.dumps(program)), *tokens(2, 30))


@pytest.mark.parametrize("backend", tritlab.backends())
@pytest.mark.parametrize(
    ("ids", "mask", "message"),
    [
        (np.ones((1, PLACES + 1), int), None, f"the length {PLACES + 1}, .* max_length={PLACES}"),
        (np.ones((1, 0), int), None, "the length 0, and the program needs at least 1"),
        (np.ones((1, 4), int), np.ones((1, 5), int), "the sequences differ in length"),
        (np.array([[1, WORDS]]), None, f"{WORDS}"),
        (np.array([[-1, 1]]), None, "-1"),
        (np.ones(4, int), None, r"\(batch, length\).*add the batch axis"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(fused, backend, ids, mask, message):
    with pytest.raises(InputError, match=message):
        fused.run((ids, np.ones_like(ids) if mask is None else mask), backend=backend)


@pytest.fixture(scope="module")
def fused():
    return compiled("fused")[1]


def test_sequences_names_the_inputs_whose_length_is_free():
    def forward(m, x, side):
        return m.layer(x) + side[:, None]

    example = {"x": torch.randn(2, 6, 4), "side": torch.randn(2, 6)}
    model = tritlab.quantize(Call(forward, layer=nn.Linear(4, 6)), example).eval()
    program = tritlab.compile(model, example, max_length=20, sequences=["x"])
    inputs = {"x": torch.randn(3, 11, 4), "side": torch.randn(3, 6)}
    assert_same_outputs([program.run({key: x.numpy() for key, x in inputs.items()})], arrays_in(model(**inputs)))
    with pytest.raises(InputError, match="'y'"):
        tritlab.compile(model, example, max_length=20, sequences=["y"])
    with pytest.raises(InputError, match="needs max_length"):
        tritlab.compile(model, example, sequences=["x"])


@pytest.mark.parametrize("length", [0, -1, 2.5, True, "8"])
def test_a_max_length_that_is_no_count_is_refused(length):
    with pytest.raises(InputError, match="max_length must be a whole number"):
        tritlab.compile(tritlab.quantize(TEXT["fused"](), tokens()), tokens(), max_length=length)


def test_a_max_length_past_the_table_of_positions_is_refused():
    with pytest.raises(InputError, match=f"with max_length={PLACES + 1}"):
        tritlab.compile(tritlab.quantize(TEXT["fused"](), tokens()), tokens(), max_length=PLACES + 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y: y[:, ::2], "Without max_length"),
        (lambda y: y.roll(1, 1), "Without max_length"),
        (lambda y: y * 2 if y.shape[1] > 10 else y.relu(), "other things at other lengths"),
        (lambda y: y * 2 if y.shape[1] == 1 else y, "branches on the length"),
        (lambda y: y * y.shape[1] ** -0.5, "does not grow evenly"),
    ],
)
def test_what_would_be_wrong_at_another_length_is_refused(function, message):
    x = torch.randn(2, 6, 4)
    model = tritlab.quantize(Call(lambda m, x: function(m.layer(x)), layer=nn.Linear(4, 4)), x)
    with pytest.raises(CompileError, match=message):
        tritlab.compile(model, x, max_length=21)
    exact_program(model, x)


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.sampled
def test_a_recurrent_network_is_exact_at_the_examples_length(name, tmp_path):
    x = torch.randn(3, 6, 5)
    program = exact_program(tritlab.quantize(RECURRENT[name](), x), x)
    program.export(tmp_path / "model.onnx", to="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_same_outputs(session.run(None, {"input": x.numpy()}), arrays_in(program.run(x.numpy())))


def test_a_recurrent_layers_weights_are_stored_once(tmp_path):
    model, sizes = tritlab.quantize(nn.GRU(256, 256, batch_first=True), torch.randn(2, 4, 256)), []
    for length in 4, 12:
        tritlab.compile(model, torch.randn(2, length, 256)).save(tmp_path / "model.trit")
        sizes.append((tmp_path / "model.trit").stat().st_size)
    assert sizes[1] - sizes[0] < 3 * 256 * 256 / 5  # which is one copy of the recurrent weights


def test_a_recurrent_layer_is_refused_for_any_length():
    x = torch.randn(2, 4, 5)
    with pytest.raises(CompileError, match=r"example's length\. Leave out max_length"):
        tritlab.compile(tritlab.quantize(RECURRENT["lstm"](), x), x, max_length=8)


def test_a_packed_sequence_is_refused_by_name():
    def forward(m, x, lengths):
        return m.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))[1][0]

    example = torch.randn(3, 5, 4), torch.tensor([2, 5, 3])
    model = tritlab.quantize(Call(forward, gru=nn.GRU(4, 4)), example)
    with pytest.raises(tritlab.Error, match=r"PackedSequence .* Pass the padded tensor"):
        tritlab.compile(model, example)


def test_the_vision_transformer_is_exact():
    x = torch.randn(3, 3, 16, 24)
    exact_program(tritlab.quantize(tritlab.nets.vit(32, classes=5, input_shape=x.shape[1:], patch=8, depth=2), x), x)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "mpnet", "modernbert"])
@pytest.mark.sampled
def test_hugging_faces_encoders_keep_their_keywords_and_outputs(family, attention):
    import transformers

    if (family, attention) == ("mpnet", "sdpa"):
        family = "electra"  # since MPNet writes its attention out
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(family, vocab_size=WORDS, pad_token_id=1, **sizes)
    model = transformers.AutoModelForSequenceClassification.from_config(config, attn_implementation=attention)

    def batch(*shape):
        return dict(zip(("input_ids", "attention_mask"), tokens(*shape), strict=True))

    model = tritlab.quantize(model, batch() | {"output_hidden_states": True}).eval()
    program = tritlab.compile(model, batch() | {"output_hidden_states": True}, max_length=PLACES)
    for inputs in batch(1, 1), batch(4, 21):
        expected = model(**inputs, output_hidden_states=True)
        found = program.run({key: x.numpy() for key, x in inputs.items()})
        assert list(found) == ["logits", "hidden_states"]
        assert_same_outputs(arrays_in(found), arrays_in(dict(expected)))
