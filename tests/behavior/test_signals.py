import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import prune

from ulib.behavior import embed, read_signals
from ulib.behavior.classifier import Classifier
from ulib.behavior.signals import Sketch, gradient_sketch, interference
from ulib.errors import UlibError

CPU = torch.device("cpu")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm, self.head = (
            nn.Embedding(9, 4),
            nn.LSTM(4, 5, batch_first=True),
            nn.Linear(5, 3),
        )

    def forward(self, tokens):
        return self.head(self.lstm(self.words(tokens))[0][:, -1])


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.unused = nn.Linear(6, 3), nn.Linear(2, 2)

    def forward(self, x):
        return self.layer(x.clamp(-9, 9) if x.abs().max() > 9 else x)


def example(kind):
    torch.manual_seed(0)
    if kind == "recurrent":
        return Recurrent(), torch.randint(9, (12, 5))
    if kind == "cnn":
        layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout()
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 3)), torch.randn(12, 2, 8, 8)
    model = (
        Branching() if kind == "branching" else nn.Sequential(nn.Linear(6, 40), nn.Tanh(), nn.Linear(40, 3))
    )
    return model, torch.randn(12, 6)


def margin_gradients(model, x, y):
    """The obvious way: one backward pass an example."""
    model = copy.deepcopy(model).eval()
    for one, label in zip(x, y, strict=True):
        p = model(one[None])[0].softmax(0)[label]
        yield torch.autograd.grad((p / (1 - p)).log(), list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("kind", ["mlp", "cnn", "recurrent", "branching"])
def test_fast_gradients_equal_a_per_example_loop(kind, monkeypatch):
    model, x = example(kind)
    y = torch.arange(len(x)) % 3
    sizes = [parameter.numel() for parameter in model.parameters()]
    matrix = Sketch(sizes, 32, 5, CPU)(torch.eye(sum(sizes)).split(sizes, 1), sum(sizes))
    assert matrix.abs().sum(1).eq(1).all()
    slow = torch.stack([torch.cat([g.flatten() for g in slopes]) for slopes in margin_gradients(model, x, y)])
    monkeypatch.setattr(Classifier, "rows_for", lambda *_: 5)
    fast = gradient_sketch(Classifier(model, x), x, y, width=32, seed=5)
    torch.testing.assert_close(fast, slow @ matrix, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("width", [64, 512])
def test_the_sketch_keeps_inner_products_as_well_as_a_dense_projection(width):
    # Weight gradients are outer products, here with rows as long as the sketch and sparse inputs.
    torch.manual_seed(0)
    inputs = torch.rand(2, 1, 512) * (torch.arange(512) < 4)
    pair = nn.functional.normalize((torch.rand(2, 64, 1) * inputs).flatten(1))
    sketched = [Sketch([pair.shape[1]], width, seed, CPU)([pair], 2) for seed in range(200)]
    errors = np.array([a @ b - pair[0] @ pair[1] for a, b in sketched])
    assert abs(errors.mean()) < 4 * np.sqrt(2 / width / 200)
    assert errors.std() < np.sqrt(2 / width)


def test_the_jacobian_sketch_has_the_inner_products_of_the_centred_jacobian():
    model, x = example("mlp")
    exact = torch.stack([torch.autograd.functional.jacobian(model, one) for one in x])
    exact = (exact - exact.mean(1, keepdim=True)).flatten(1).numpy()
    sketch = read_signals(model, x, names=["jacobian"], width=2**14)["jacobian"]
    np.testing.assert_allclose(sketch @ sketch.T, exact @ exact.T, atol=1e-5)


def test_one_small_step_of_interference_is_the_inner_product_of_loss_gradients():
    model, x = example("mlp")
    y = torch.arange(len(x)) % 3
    losses = cross_entropy(model(x), y, reduction="none")
    slopes = [torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for loss in losses]
    slopes, losses = torch.stack([torch.cat([g.flatten() for g in s]) for s in slopes]), losses.detach()
    # The step that adds `gain` to an anchor's margin, as a learning rate on its loss.
    rates = 0.01 * (1 - (-losses).exp()) / slopes.square().sum(1)
    found = interference(Classifier(model, x), x, y, x[:4], y[:4], steps=1, gain=0.01)
    torch.testing.assert_close(
        found * losses[:, None] / rates[:4], slopes @ slopes[:4].T, atol=0.03, rtol=0.03
    )


def test_trajectories_follow_the_checkpoints_in_either_form():
    model, x = example("mlp")
    early = copy.deepcopy(model)
    nn.init.normal_(early[2].weight)
    y = torch.arange(len(x)) % 3
    signals = read_signals(model, x, checkpoints=[early, early.state_dict()], labels=y, phases=2)
    losses = torch.stack([cross_entropy(m(x), y, reduction="none") for m in (early, early, model)], 1)
    np.testing.assert_allclose(signals["loss"], (losses.detach() + 1e-6).log(), atol=1e-3)
    for phase, stage in enumerate([early, model]):
        alone = read_signals(stage, x, labels=y, names=["gradient"])["gradient"]
        np.testing.assert_array_equal(signals["gradient"][:, phase], alone[:, 0])


def test_rows_do_not_depend_on_their_company_or_on_grad_mode():
    model, x = example("cnn")
    whole = read_signals(model, x, anchors=x[:2])
    with torch.inference_mode():
        part = read_signals(model, x[5:].clone(), anchors=x[:2])
    assert list(whole) == ["gradient", "jacobian", "interference"]
    for name, values in whole.items():
        np.testing.assert_allclose(part[name], values[5:], atol=1e-5)


def test_probabilities_doubles_and_frozen_weights_give_the_same_signals():
    model, x = example("mlp")
    expected = read_signals(model, x, anchors=x[:2])
    variants = nn.Sequential(model, nn.Softmax(1)), copy.deepcopy(model).double().requires_grad_(False)
    for variant in variants:
        for name, values in read_signals(variant, x.double().numpy(), anchors=x[:2]).items():
            np.testing.assert_allclose(values, expected[name], atol=1e-4)


def test_one_logit_is_two_classes():
    model, x = nn.Linear(6, 1), example("mlp")[1]
    logits = read_signals(model, x, names=["logits"])["logits"]
    np.testing.assert_allclose(torch.tensor(logits).softmax(1)[:, 1:], model(x).sigmoid().detach(), atol=1e-6)


def test_a_sigmoid_a_wrapper_and_a_pruning_mask_are_seen_through():
    x = example("mlp")[1]
    masked, plain = prune.l1_unstructured(nn.Linear(6, 1), "weight", 0.5), nn.Linear(6, 1)
    plain.load_state_dict({"weight": masked.weight, "bias": masked.bias})
    expected = read_signals(plain, x, anchors=x[:2])["jacobian"]
    for variant in (masked, nn.Sequential(plain, nn.Sigmoid()), nn.DataParallel(plain)):
        np.testing.assert_allclose(read_signals(variant, x, anchors=x[:2])["jacobian"], expected, atol=1e-4)


def test_activations_are_what_enters_the_last_layer():
    model, x = example("mlp")
    found = read_signals(model, x, names=["activation"])["activation"]
    np.testing.assert_allclose(found, model[:2](x).detach(), atol=1e-6)


def test_similarity_is_the_weighted_sum_of_centred_cosines():
    rng = np.random.default_rng(0)
    signals = {"jacobian": rng.normal(1, size=(9, 4)), "gradient": rng.normal(1, size=(9, 2, 5))}
    phases = signals["gradient"] / np.linalg.norm(signals["gradient"], axis=2, keepdims=True)

    def cosines(rows):
        centred = rows - rows[:6].mean(0)
        unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
        return unit @ unit.T

    points = embed(signals, slice(6), weights={"jacobian": 1, "gradient": 3})
    expected = 0.25 * cosines(signals["jacobian"]) + 0.75 * cosines(phases.reshape(9, -1))
    np.testing.assert_allclose(points @ points.T, expected, atol=1e-6)


def test_other_similarities_match_their_definitions():
    from scipy.spatial.distance import pdist
    from scipy.stats import spearmanr

    values = np.random.default_rng(0).normal(size=(7, 9))
    centred = values - values.mean(0)
    ranked, plain = (embed({"loss": values}, similarity=name) for name in ("rank", "euclidean"))
    np.testing.assert_allclose(ranked @ ranked.T, spearmanr(centred, axis=1).statistic, atol=1e-6)
    np.testing.assert_allclose(pdist(plain) * np.sqrt(values.var(0).sum()), pdist(values), rtol=1e-5)


def test_a_diverged_model_is_refused():
    model, x = example("mlp")
    nn.init.constant_(model[0].weight, torch.nan)
    with pytest.raises(UlibError, match="diverge"):
        read_signals(model, x, anchors=x[:2])
