"""Each method against an answer worked out by hand."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from ulib import UlibError
from ulib.data import Dataset
from ulib.fleet import Context, Loader, Recipe, training
from ulib.fleet.loader import ShortEpochs
from ulib.fleet.networks import NetworkTrainer
from ulib.unlearning import baselines, distillation, method, saliency


@pytest.fixture
def plain_sgd(monkeypatch):
    """Steps can be worked by hand once momentum and weight decay are off."""
    for module in (baselines, distillation, saliency):
        monkeypatch.setattr(module, "sgd", partial(training.sgd, momentum=0.0, weight_decay=0.0))


def linear(*weights):
    model = nn.Linear(1, 2, bias=False)
    model.weight.data = torch.tensor(weights).view(2, 1)
    return model


def one_example(x=1.0):
    return Loader.over(Dataset("one", torch.tensor([[x]]), torch.tensor([0]), ("a", "b")), [0])


def blobs(classes=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x, y = torch.randn(60, 4, generator=generator), torch.arange(60) % classes
    return Dataset("blobs", x, y, tuple("abc"[:classes]))


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def apply(name, data=None, batch_size=8, factory=network, **settings):
    """The model before and after a method, with rows 0-39 retained, 40-49 forgotten and the rest held out."""
    data = data or blobs()
    trainer = NetworkTrainer(data, factory, Recipe(epochs=2), batch_size, False, "cpu")
    before, chosen = trainer.build([1]), method(name, **settings)
    loaders = [trainer.examples([np.arange(*span)], [3]) for span in ((0, 40), (40, 50), (50, 60))]
    context = Context(trainer, [2])
    extra = {"context": context} if "context" in (chosen.function.__code__.co_varnames) else {}
    return before, chosen.function(copy.deepcopy(before), *loaders, **chosen.settings, **extra), context


def same(first, second):
    return all(torch.equal(a, second.state_dict()[name]) for name, a in first.state_dict().items())


def test_identity_changes_no_bit():
    assert same(*apply("identity")[:2])


@pytest.mark.parametrize(("name", "settings"), [("retrain", {}), ("short_retrain", {"share": 0.6})])
def test_retraining_ignores_the_forgotten_examples_and_no_others(name, settings):
    def retrained(rows):
        data = blobs()
        data.x[rows] += 5
        return apply(name, data, **settings)[1]

    assert same(retrained([]), retrained(list(range(40, 50))))
    assert not same(retrained([]), retrained([0]))


def test_short_epochs_together_see_each_example_once():
    data = Dataset("numbers", torch.arange(40.0)[:, None], torch.zeros(40).long(), ("a", "b"))
    short = ShortEpochs(Loader.over(data, np.arange(40), batch_size=4), 0.2)
    epochs = [torch.cat([x for x, _ in short]) for _ in range(5)]
    assert len(short) == 2 and [len(epoch) for epoch in epochs] == [8] * 5
    assert sorted(torch.cat(epochs).flatten().tolist()) == list(range(40))


def test_short_retraining_at_full_length_is_retraining_and_refuses_more():
    assert same(apply("short_retrain", share=1)[1], apply("retrain")[1])
    with pytest.raises(UlibError, match="at most 1, not 2"):
        apply("short_retrain", share=2)


def test_shrinking_moves_the_weights_towards_a_fresh_models(monkeypatch):
    monkeypatch.setattr(Context, "train", lambda self, model, loader: model)
    before, after, _ = apply("shrink_finetune", keep=0.25)
    fresh = apply("retrain")[1]
    torch.testing.assert_close(after[0].weight, 0.25 * before[0].weight + 0.75 * fresh[0].weight)


@pytest.mark.parametrize(("function", "expected"), [(baselines.finetune, 0.05), (baselines.ga, -0.05)])
def test_one_step_from_zero_moves_by_half_the_rate(plain_sgd, function, expected):
    model = function(linear(0.0, 0.0), one_example(), one_example(), None, lr=0.1, epochs=1)
    assert model.weight.flatten().tolist() == pytest.approx([expected, -expected])


def test_ga_plus_ascends_and_then_repairs(plain_sgd):
    settings = {"lr": 0.1, "epochs": 1, "repair_lr": 0.2, "repair_epochs": 1}
    model = baselines.ga_plus(linear(0.0, 0.0), one_example(), one_example(), None, **settings)
    assert model.weight[0].item() == pytest.approx(-0.05 + 0.2 / (1 + math.exp(-0.1)))


@pytest.mark.parametrize("classes", [2, 3])
def test_randlabel_gives_every_forgotten_example_a_wrong_label(monkeypatch, classes):
    monkeypatch.setattr(baselines, "descend", lambda model, optimizer, batches, epochs: batches)
    data = blobs(classes)
    mixed = apply("randlabel", data)[1]
    changed = mixed.labels[0] != data.y[mixed.rows[0]]
    assert changed.tolist() == (mixed.rows[0] >= 40).tolist()
    assert mixed.labels.max() < classes


def test_the_divergence_runs_from_teacher_to_student():
    even, leaning = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.75, 0.25]]).log()
    assert distillation.divergence(even, leaning).item() == pytest.approx(0.143841, abs=1e-6)
    assert distillation.divergence(leaning, even).item() == pytest.approx(0.130812, abs=1e-6)
    assert distillation.divergence(4 * even, 4 * leaning, 4).item() == pytest.approx(16 * 0.143841, abs=1e-4)


def test_badteach_follows_the_untrained_teacher_only_on_the_forgotten_examples():
    data = blobs()
    data.x[40:50, 0] += 30

    def wide():
        return nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 3))

    before, after, _ = apply("badteach", data, 64, wide, lr=0.01, epochs=150)
    teacher = Context(NetworkTrainer(data, wide, None, 8, False, "cpu"), [2]).fresh_model()

    def distance(model, rows):
        return distillation.divergence(model(data.x[rows]), after(data.x[rows])).item()

    assert distance(teacher, slice(40, 50)) < distance(before, slice(40, 50)) / 20
    assert distance(before, slice(40)) < distance(teacher, slice(40))


def test_scrub_starts_at_a_stationary_point(plain_sgd):
    def weights(ascents):
        model = linear(0.5, -0.5)
        distillation.scrub(model, one_example(), one_example(3.0), None, lr=0.5, ascents=ascents, epochs=2)
        return model.weight.detach()

    # The first ascent finds the student equal to its teacher. Only the second has a slope to climb.
    torch.testing.assert_close(weights(1), weights(0), rtol=0, atol=1e-6)
    assert (weights(2) - weights(0)).abs().min() > 0.01


def test_scrub_ascents_move_away_from_the_original_on_the_forgotten_examples():
    def departure(ascents):
        before, after, _ = apply("scrub", lr=0.02, alpha=1.0, ascents=ascents)
        x = blobs().x[40:50]
        return distillation.divergence(before.eval()(x), after.eval()(x))

    assert departure(3) > departure(0)


def test_scrub_ascends_in_batches_of_its_own_size(monkeypatch):
    steps = []
    monkeypatch.setattr(distillation, "descend", lambda model, _, batches, loss: steps.append(len(batches)))
    apply("scrub", ascents=2, epochs=3, forget_batch_size=1)
    assert steps == [10, 5, 10, 5, 5]


@pytest.mark.parametrize(("classes", "passes"), [(10, [10, 40]), (11, [50])])
def test_salun_shuffles_both_sets_together_beyond_ten_classes(monkeypatch, classes, passes):
    sizes = []
    monkeypatch.setattr(saliency, "descend", lambda model, _, batches: sizes.append(len(batches.dataset)))
    data = Dataset("many", blobs().x, torch.arange(60) % classes, tuple(map(str, range(classes))))
    apply("salun", data, factory=lambda: nn.Linear(4, classes), epochs=1)
    assert sizes == passes


def test_rewinding_picks_the_nearest_forget_error():
    errors = torch.tensor([[0.0, 0.3], [0.1, 0.3], [0.4, 0.3]])
    assert distillation.nearest_checkpoint(errors, torch.tensor([0.12, 0.0])).tolist() == [1, 2]


def test_scrub_r_returns_the_chosen_epoch(monkeypatch):
    monkeypatch.setattr(distillation, "nearest_checkpoint", lambda errors, reference: torch.tensor([1]))
    assert same(apply("scrub_r", lr=0.01, epochs=3)[1], apply("scrub", lr=0.01, epochs=2)[1])


def test_ssd_dampens_only_what_the_forget_set_needs_more():
    factors = saliency.dampening(torch.tensor([1.0, 1.0, 0.0]), torch.tensor([20.0, 5.0, 0.0]), 10, 1)
    assert (2 * factors).tolist() == pytest.approx([0.1, 2, 2])


@pytest.mark.parametrize(("alpha", "selects"), [(5.001, False), (1.0, True)])
def test_ssd_at_batch_size_one_selects_nothing_past_the_ratio_of_sizes(alpha, selects):
    before, after, context = apply("ssd", batch_size=1, alpha=alpha)
    assert (context._records["selected"].item() > 0) == selects
    assert same(before, after) != selects


def test_ssd_ft_with_an_empty_selection_is_finetune():
    assert same(apply("ssd_ft", alpha=math.inf)[1], apply("finetune")[1])
    assert not same(apply("ssd_ft", alpha=1.0)[1], apply("finetune")[1])


def test_l1_sparse_without_a_data_gradient_shrinks_by_the_rate_times_gamma(plain_sgd):
    # The penalty is 0 in the first of two epochs and gamma in the second, where the rate has halved.
    model = baselines.l1_sparse(linear(1.0, -2.0), one_example(0.0), None, None, lr=0.2, gamma=0.5, epochs=2)
    assert model.weight.flatten().tolist() == pytest.approx([0.95, -1.95])


@pytest.mark.parametrize(("beta", "expected"), [(0.5, 0.0), (0.9, 0.04)])
def test_neggrad_plus_weighs_descent_against_ascent(plain_sgd, beta, expected):
    settings = {"lr": 0.1, "beta": beta, "epochs": 1}
    model = baselines.neggrad_plus(linear(0.0, 0.0), one_example(), one_example(), None, **settings)
    assert model.weight[0].item() == pytest.approx(expected)


def test_salun_leaves_the_less_salient_half_bit_identical_under_weight_decay():
    before, after, _ = apply("salun", batch_size=64, epochs=2)
    data = blobs()
    loss = nn.functional.cross_entropy(before.eval()(data.x[40:50]), data.y[40:50])
    flat = nn.utils.parameters_to_vector
    gradient = flat(torch.autograd.grad(loss, before.parameters())).abs()
    moved = flat(before.parameters()) != flat(after.parameters())
    assert moved.sum() == round(len(moved) / 2)
    assert gradient[moved].min() >= gradient[~moved].max()


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ("fintune", {}, "Did you mean 'finetune'"),
        ("finetune", {"rate": 1}, "rate"),
        (lambda model: model, {}, r"f\(model, retain, forget, validation\)"),
        ("no_such_module:function", {}, "Cannot find the module"),
        ("math:sqr", {}, "Did you mean 'sqrt'"),
    ],
)
def test_a_method_that_cannot_be_called_is_refused_before_any_work(arguments, settings, message):
    with pytest.raises(UlibError, match=message):
        method(arguments, **settings)
