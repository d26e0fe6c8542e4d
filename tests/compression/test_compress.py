import copy
import io
import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import tritlab
from support import assert_same_bits, modern, trained
from support.models import exact_program
from tritlab.compression import distilling, pipeline
from tritlab.compression.running import layers_of
from tritlab.compression.subject import Subject
from tritlab.ir import file
from tritlab.runtime import graph_of

pytestmark = pytest.mark.filterwarnings("ignore:The compressed model is poor")

X, Y, X_TEST, Y_TEST = trained.digits()


def compress(model=None, batches=None, **options):
    batches = X[:300].split(50) if batches is None else batches
    return tritlab.compress(model or trained.classifier(), batches, **{"steps": 0, "progress": False} | options)


@torch.no_grad()
def error_of(model):
    truth = trained.classifier()(X_TEST)
    return float(functional.mse_loss(model.eval()(X_TEST), truth) / truth.var())


def file_bits(model, example, original):
    size = len(file.dumps(graph_of(exact_program(model, example))))
    return 8 * size / sum(each.numel() for each in original.parameters())


def assert_same_states(first, second):
    assert first.state_dict().keys() == second.state_dict().keys()
    for key, tensor in first.state_dict().items():
        assert torch.equal(tensor, second.state_dict()[key]), key


@pytest.fixture(scope="module")
def rounded():
    return compress(bits=3.0)


@pytest.mark.parametrize("bits", [2.5, 3.0, 4.5])
@pytest.mark.slow
def test_the_file_fills_its_bits_and_no_more(bits):
    assert 0.8 * bits < file_bits(compress(bits=bits, steps=3), X[:4], trained.classifier()) <= bits


def test_it_is_far_closer_to_the_float_model_than_plain_rounding_to_the_same_levels(rounded):
    levels = {
        name: {"weights": layer.weight_quantizer.levels, "activations": layer.input_quantizer.levels}
        for name, layer in layers_of(rounded).items()
    }
    assert error_of(rounded) < 0.2 * error_of(tritlab.quantize(trained.classifier(), X[:300], overrides=levels))


@pytest.mark.slow
def test_activations_that_are_asked_for_hold_for_all_layers_but_the_first():
    model = compress(bits=3.0, activations="ternary")
    assert [layer.input_quantizer.levels for layer in layers_of(model).values()] == ["int8", *["ternary"] * 4]


@pytest.mark.slow
def test_distilling_mends_what_plain_rounding_lost():
    subject, _ = pipeline._subject_of(trained.classifier(), X)
    model = tritlab.quantize(trained.classifier(), X[:100], activations="int8")
    before, distiller = error_of(model), distilling.Distiller(subject, model, 100)
    for _ in range(100):
        distiller.step()
    distiller.finish()
    assert error_of(model) < 0.25 * before
    exact_program(model, X[:4])


@pytest.mark.slow
def test_distilling_that_does_harm_is_dropped(rounded, monkeypatch):
    monkeypatch.setattr(distilling, "_LR", 3.0)
    assert_same_states(compress(bits=3.0, steps=4), rounded)


@pytest.mark.slow
def test_the_model_the_inputs_and_the_random_state_are_left_alone(rounded):
    model, x = trained.classifier().train(), X[:300].clone()
    before, random = copy.deepcopy(model), torch.get_rng_state()
    assert_same_states(compress(model, x.split(50), bits=3.0), rounded)
    assert_same_states(model, before)
    assert model.training
    assert torch.equal(x, X[:300])
    assert torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize(
    "form",
    [
        lambda x: DataLoader(TensorDataset(x, Y[:300]), 50),
        lambda x: (batch.double().numpy() for batch in x.split(50)),
        lambda x: [{"image": batch, "labels": Y[:50]} for batch in x.split(50)],
        lambda x: x,
    ],
    ids=["loader with labels", "generator of arrays", "dicts", "one tensor"],
)
@pytest.mark.slow
def test_batches_in_any_form_give_the_same_model(rounded, form):
    assert_same_states(compress(batches=form(X[:300]), bits=3.0), rounded)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
@pytest.mark.slow
def test_the_callers_mode_changes_nothing(context):
    expected, model = compress(batches=X[:60], steps=2), trained.classifier()
    with context():
        found = compress(model, X[:60], steps=2)
    assert_same_states(found, expected)


@pytest.mark.slow
def test_a_model_that_changes_its_input_is_compressed_as_one_that_does_not():
    class Shifted(nn.Sequential):
        def forward(self, x):
            return super().forward(x.sub_(1) if self.in_place else x - 1)

    models = [Shifted(trained.classifier()) for _ in range(2)]
    models[0].in_place, models[1].in_place = True, False
    assert_same_states(*(compress(model, X[:100] + 1) for model in models))


@pytest.mark.parametrize("name", modern.MODELS)
@pytest.mark.slow
def test_other_kinds_of_model_stay_close_and_compile_exactly(name):
    model, example = (make() for make in modern.MODELS[name])
    original = model.eval()
    outcome = pipeline.carry_out(original, [example] * 4, pipeline.Settings(200, 2, "auto"), None, lambda *_: None)
    exact_program(outcome.model, example)
    assert outcome.agreement.error < 0.2


@pytest.mark.parametrize("kind", ["attention", "recurrent", "tied"])
@pytest.mark.sampled
def test_sequence_models_are_compressed(kind):
    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(50, 32), nn.Linear(32, 50)
            self.body = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
            if kind == "recurrent":
                self.body = nn.LSTM(32, 32, batch_first=True)
            if kind == "tied":
                self.head.weight = self.table.weight

        def forward(self, ids):
            y = self.body(self.table(ids))
            return self.head((y[0] if kind == "recurrent" else y).mean(1))

    model, ids = Text().eval(), torch.randint(50, (200, 6))
    small = compress(model, ids, bits=40, steps=2)
    exact_program(small, ids[:4])
    with torch.no_grad():
        assert functional.mse_loss(small(ids), model(ids)) < 0.02 * model(ids).var()


@pytest.mark.slow
def test_a_stopped_run_goes_on_to_the_same_bits(tmp_path, monkeypatch):
    options = {"bits": 3.0, "steps": 30, "activations": "ternary"}
    distances = itertools.cycle([0, 1])  # so that the distilled model is the one that is kept
    monkeypatch.setattr(Subject, "held_out_distance", lambda *_: next(distances))
    expected, step, taken = compress(**options), distilling.Distiller.step, []

    def stopping(self):
        taken.append(self.done)
        if len(taken) in (1, 12):
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(pipeline, "_SAVE_SECONDS", -1)
    monkeypatch.setattr(distilling.Distiller, "step", stopping)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            compress(checkpoint=tmp_path / "work", **options)
        monkeypatch.setattr(pipeline, "_round", None)
    assert_same_states(compress(checkpoint=tmp_path / "work", **options), expected)
    assert taken == [0, *range(11), *range(10, 30)]


@pytest.mark.slow
def test_a_checkpoint_of_other_work_is_refused_and_kept(tmp_path):
    path, other = tmp_path / "work", trained.classifier()
    compress(batches=X[:40], checkpoint=path)
    saved = path.read_bytes()
    other.head[1].bias.data += 1
    changes = {"bits=3.5": {"bits": 4}, "other inputs": {"batches": X[1:41]}, "another model": {"model": other}}
    for message, change in changes.items():
        with pytest.raises(tritlab.Error, match=f"was begun with {message}"):
            compress(**{"batches": X[:40], "checkpoint": path} | change)
    with pytest.raises(tritlab.Error, match="was begun with max_length=0"):
        pipeline.carry_out(
            trained.classifier(), X[:40].split(50), pipeline.Settings(3.5, 0, "auto", longest=9), path, print
        )
    assert path.read_bytes() == saved
    path.write_text("notes")
    with pytest.raises(tritlab.Error, match="would be lost"):
        compress(checkpoint=path)


@pytest.mark.slow
def test_a_poor_result_is_said_to_be_poor():
    noise = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(256, 256, bias=False), nn.ReLU())))
    with pytest.warns(UserWarning, match="The compressed model is poor. On 40 held-out inputs"):
        compress(noise, torch.randn(400, 256), bits=1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 0.5}, "Binary weights alone would take"),
        ({"bits": 1.1}, "the least that would do is"),
        ({"bits": "3"}, "bits must be a number"),
        ({"bits": float("nan")}, "bits must be a number"),
        ({"steps": -1}, "steps must be a whole number"),
        ({"activations": "int44"}, "Did you mean 'int4'"),
        ({"batches": []}, "two or more inputs"),
        ({"batches": ["a sentence"]}, "tokenize text first"),
        ({"batches": X[:9] * np.inf}, "NaN or infinity"),
        ({"batches": X[:9, :, :4]}, "does not run on an example of shape"),
        ({"model": "resnet18"}, "must be a torch.nn.Module"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(tritlab.Error, match=message):
        compress(**options)


def test_sensitivity_foretells_what_a_layer_costs():
    table = tritlab.sensitivity(trained.classifier(), X[:400], progress=False)
    assert list(table.index) == ["stem.0", "branch.0", "branch.3", "head.1", "head.4"]
    assert table.loc["branch.0", ["weights", "macs"]].tolist() == [9216, 9216 * 64]
    assert (np.diff(table[["binary", "ternary", "nonary", "int8"]], axis=1) < 0).all()
    assert table["input ternary"].isna().tolist() == [True, False, False, False, False]
    alone = tritlab.quantize(
        trained.classifier(),
        X[:400],
        weights="float",
        activations="float",
        overrides={"head.4": {"activations": "int3"}},
    )
    with torch.no_grad():
        logs = [each.eval()(X[:400]).log_softmax(1) for each in (alone, trained.classifier())]
    actual = error_of(alone) + float(functional.kl_div(*logs, reduction="batchmean", log_target=True))
    assert 0.5 < table.loc["head.4", "input int3"] / actual < 2


def test_a_state_restores_the_model_without_data(rounded):
    state = safetensors.torch.load(safetensors.torch.save({k: v.contiguous() for k, v in rounded.state_dict().items()}))
    restored = tritlab.restore(trained.Residual(), state).eval()
    assert_same_bits(exact_program(restored, X[:4]).run(X_TEST.numpy()), rounded(X_TEST).detach())
    with pytest.raises(tritlab.Error, match="this state is of another model"):
        tritlab.restore(trained.Residual(16), state)


@pytest.mark.parametrize("method", ["auto", "ana", "xnor", "pact", "inq", "abc"])
def test_any_quantized_model_is_restored_with_its_method(method):
    model = tritlab.quantize(trained.classifier(), X[:50], method=method, keep_float=["stem.*"])
    torch.save(model.state_dict(), stream := io.BytesIO())
    restored = tritlab.restore(trained.Residual(), torch.load(io.BytesIO(stream.getvalue())))
    assert repr(restored) == repr(model)
    assert_same_bits(restored.eval()(X_TEST).detach(), model.eval()(X_TEST).detach())


@pytest.mark.slow
def test_training_goes_on_with_labels():
    model = compress(bits=2.2, activations="ternary")
    before = functional.cross_entropy(model(X), Y).item()
    groups = tritlab.parameter_groups(model)
    assert sum(len(group["params"]) for group in groups) == len(list(model.parameters()))
    optimizer = torch.optim.Adam(groups)
    tritlab.attach(model.train(), optimizer, steps=100)
    for rows in torch.randint(len(X), (100, 64)):
        optimizer.zero_grad()
        functional.cross_entropy(model(X[rows]), Y[rows]).backward()
        optimizer.step()
    assert functional.cross_entropy(model.eval()(X), Y).item() < 0.8 * before
    exact_program(model, X[:4])


@pytest.mark.parametrize(
    "start",
    [
        lambda: compress(bits=5),
        lambda: tritlab.quantize(trained.classifier(), X[:99], weights="int6", activations="int8"),
    ],
)
@pytest.mark.slow
def test_a_quantized_model_is_lowered_without_starting_again(start, rounded):
    lowered = compress(start(), bits=3.0)
    assert file_bits(lowered, X[:4], trained.classifier()) <= 3.0
    assert error_of(lowered) < 3 * error_of(rounded)
    restored = tritlab.restore(trained.Residual(), lowered.state_dict()).eval()
    assert_same_bits(restored(X_TEST).detach(), lowered(X_TEST).detach())
