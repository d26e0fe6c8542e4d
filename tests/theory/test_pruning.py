import copy
import io
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tritlab
from tritlab import theory
from tritlab.data import sets
from tritlab.runtime import graph_of
from tritlab.theory import layerwise
from tritlab.theory.classifiers import accuracy, trained
from tritlab.theory.surgeon import removals


def correlated(rows, columns):
    return torch.randn(rows, columns).double() @ torch.randn(columns, columns).double()


def pruned_layers(model):
    return [layer for layer in model.modules() if hasattr(layer, "weight_mask")]


def test_each_step_follows_the_formula_and_costs_its_saliency():
    x, start = correlated(40, 8), torch.randn(8).double()
    hessian, w, alive = x.T @ x / 40, start.clone(), list(range(8))
    for count in range(1, 9):
        inverse = hessian[alive][:, alive].inverse()
        saliency, i = (w[alive] ** 2 / (2 * inverse.diagonal())).min(dim=0)
        w[alive] -= w[alive[i]] * inverse[:, i] / inverse[i, i]
        done = removals(start[None], hessian.inverse(), torch.ones(1, 8).bool(), count)
        assert done.order[0, -1] == alive.pop(i)
        torch.testing.assert_close((done.weights[0], done.saliencies[0, -1]), (w, saliency))
        torch.testing.assert_close(done.saliencies.sum(), (x @ (w - start)).square().mean() / 2)


@pytest.mark.parametrize("method", ["exact", "layerwise"])
def test_on_a_quadratic_loss_it_is_the_best_removal_and_the_best_refit(method):
    x, y = functional.pad(correlated(60, 8), (0, 1), value=1.0), torch.randn(60, 1).double()

    def refit(columns):
        w = torch.zeros(9, 1).double().index_copy(0, torch.tensor(columns), torch.linalg.lstsq(x[:, columns], y)[0])
        return w[:, 0], functional.mse_loss(x @ w, y)

    model, alive = nn.Linear(8, 1).double(), list(range(9))
    nn.utils.vector_to_parameters(refit(alive)[0], model.parameters())
    for count in range(1, 9):
        alive.remove(min(alive[:-1], key=lambda gone: refit([i for i in alive if i != gone])[1]))
        pruned = theory.prune(model, x[:, :8], count / 8, method=method, damping=0)
        torch.testing.assert_close(nn.utils.parameters_to_vector(pruned.parameters()), refit(alive)[0])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(4, 6, (2, 3), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2), (4, 7, 6)),
        (nn.Conv2d(3, 3, 2, padding="same", groups=3, bias=False), (3, 5, 5)),
        (nn.Conv1d(2, 3, 3, padding=2, padding_mode="reflect"), (2, 9)),
        (nn.Linear(5, 3), (4, 5)),
    ],
)
def test_saliencies_are_the_loss_for_any_geometry(layer, shape):
    # The in-place layer doubles each filter's effect, which only the sensitivity can know.
    model, x = nn.Sequential(layer.double(), Doubled()), torch.randn(40, *shape).double()
    before, moments = model(x), layerwise.measure(model, [layer], x, 0)[layer]
    least, at = layerwise.saliencies(layer, moments).flatten(1).min(dim=1)
    layerwise.cut(layer, moments, (functional.one_hot(at, layer.weight[0].numel()) == 0).view_as(layer.weight))
    torch.testing.assert_close(least.sum(), (model(x) - before).square().sum() / (2 * len(x)))


class Doubled(nn.Module):
    def forward(self, x):
        return x.mul_(2)


@pytest.fixture(scope="module")
def digits():
    torch.manual_seed(0)
    train = sets.load("digits", "train")
    model = trained(tritlab.nets.cnn(4, input_shape=(1, 8, 8)), train, epochs=6)
    return model, torch.tensor(train.x).float(), torch.tensor(train.y)


def test_the_surgeon_beats_magnitude_on_a_cnn_and_leaves_the_original_alone(digits):
    model, x, _ = digits
    state, test = copy.deepcopy(model.state_dict()), sets.load("digits", "test")
    ours, theirs = (theory.prune(model, x[:500], 0.6, method=method) for method in ("layerwise", "magnitude"))
    assert accuracy(ours, test) > max(accuracy(theirs, test) + 0.05, accuracy(model, test) - 0.05)
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    for pruned in ours, theirs:
        weights = torch.cat([layer.weight.flatten() for layer in pruned_layers(pruned)])
        assert (weights == 0).sum() == round(0.6 * len(weights))
        assert [type(layer) for layer in pruned.modules()] == [type(layer) for layer in model.modules()]


def test_the_surgeon_leaves_smaller_networks_than_magnitude_on_the_monks_problem(public_data):
    monks = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "theory_monks.py")
    train, test = (monks["read"](public_data / "monks", 2, part) for part in ("train", "test"))
    model = monks["fit"](
        nn.Sequential(nn.Linear(17, 2), nn.Sigmoid(), nn.Linear(2, 1), nn.Sigmoid()).double(), train, 1e-4, 300
    )
    assert monks["right"](theory.prune(model, train[0], 0.5, method="exact"), test) == len(test[0])
    assert monks["right"](theory.prune(model, train[0], 0.5, method="magnitude"), test) < len(test[0])


def train_a_little(model, optimizer, x, y):
    for rows in torch.arange(128).split(32):
        optimizer.zero_grad()
        functional.cross_entropy(model.train()(x[rows]), y[rows]).backward()
        optimizer.step()


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("journey", ["none", "copy", "pickle", "state"])
def test_zeros_stay_through_float_training(digits, journey):
    model, x, y = digits
    pruned = theory.prune(model, x[:8], 0.5, method="magnitude")
    ways = {"copy": copy.deepcopy, "pickle": pickled, "state": lambda m: theory.load_pruned(model, m.state_dict())}
    arrived = ways.get(journey, lambda m: m)(pruned)
    before = [layer.weight.clone() for layer in pruned_layers(pruned)]
    train_a_little(arrived, torch.optim.AdamW(arrived.parameters()), x, y)
    for layer, weight in zip(pruned_layers(arrived), before, strict=True):
        assert torch.equal(layer.weight == 0, weight == 0)
        assert not torch.equal(layer.weight, weight)


def test_zeros_reach_the_program_through_quantising_and_training(digits):
    model, x, y = digits
    pruned = theory.prune(model, x[:100], 0.7)
    quantised = tritlab.quantize(pruned, x[:64])
    optimizer = torch.optim.Adam(quantised.parameters(), lr=0.1)
    tritlab.attach(quantised, optimizer, steps=4)
    train_a_little(quantised, optimizer, x, y)
    program = tritlab.compile(quantised, x[:2])
    stored = [node.op.weights.unpack() for node in graph_of(program).nodes if hasattr(node.op, "weights")]
    for codes, layer in zip(stored, pruned_layers(pruned), strict=True):
        assert codes.any()
        assert not codes[~layer.weight_mask.numpy()].any()
    np.testing.assert_array_equal(program.run(x[:64].numpy()), quantised.eval()(x[:64]).detach())


@pytest.mark.parametrize("method", ["layerwise", "exact", "magnitude"])
def test_pruning_again_adds_to_the_masks(method):
    model, x = nn.Sequential(nn.Linear(20, 12), nn.ReLU(inplace=True), nn.Linear(12, 5)), torch.randn(30, 20)
    x[:, 3] = 0
    with torch.inference_mode():
        once = theory.prune(model, x, 0.5, method=method)
    twice = theory.prune(once, x, 0.75, method=method, keep_dense="2")
    assert twice[0].weight_mask.sum() == 60
    assert not (twice[0].weight_mask & ~once[0].weight_mask).any()
    assert all(torch.equal(layer.weight != 0, layer.weight_mask) for layer in pruned_layers(twice))
    assert torch.equal(twice[2].weight_mask, once[2].weight_mask)
    assert twice.training
    with pytest.raises(tritlab.Error, match="pruned already"):
        theory.prune(once, x, 0.25, method=method)


def test_a_shared_weight_is_left_dense_and_reported():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2))
    model[1].weight = model[0].weight
    with pytest.warns(UserWarning, match=r"left dense: 0 \(it shares its weight\)"):
        assert len(pruned_layers(theory.prune(model, torch.randn(9, 4), 0.5))) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m, x: theory.prune(m, x, 80), "from 0 to 1"),
        (lambda m, x: theory.prune(m, x, 0.5, method="obs"), "layerwise"),
        (lambda m, x: theory.prune(m, x[:, :3], 0.5), "does not run"),
        (lambda m, x: theory.prune(tritlab.quantize(m, x), x, 0.5), "float model first"),
        (lambda m, x: theory.prune(nn.Linear(8, 1000), x, 0.5, method="exact"), "9,000 parameters"),
        (lambda m, x: theory.prune(m, 0 * x, 0.5, method="exact", damping=0), "singular"),
        (lambda m, x: theory.prune(nn.ReLU(), x, 0.5), "no Conv1d"),
        (lambda m, x: theory.load_pruned(nn.Linear(3, 3), theory.prune(m, x, 0.5).state_dict()), "not of this model"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(tritlab.Error, match=cause):
        call(nn.Linear(8, 2), torch.randn(4, 8))
