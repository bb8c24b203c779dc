"""PyTorch as people write it. Each habit is compared with a plain model that computes the same."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import ulib
from ulib.behavior import read_signals
from ulib.data import Dataset
from ulib.data.user_data import read_part
from ulib.fleet import Fleet, Loader, Recipe, Shadow
from ulib.fleet.outputs import Logits, margin
from ulib.tasks.tensors import AdamRecipe
from ulib.unlearning import catalogue, method

X = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
DATA, ROWS = Dataset("data", X, Y, ("0", "1")), np.arange(200)
SHADOW, RECIPE = Shadow(0, np.arange(60), (np.arange(60, 90),)), Recipe(epochs=2)
SETS = {"retain": (X[:80], Y[:80]), "forget": (X[80:120], Y[80:120]), "unseen": (X[120:], Y[120:])}
FORMS = {
    "probabilities": lambda z: z.softmax(1),
    "softmax by hand": lambda z: z.exp() / z.exp().sum(1, keepdim=True),
    "log-probabilities": lambda z: z.log_softmax(1),
    "one logit": lambda z: z[:, 1:] - z[:, :1],
    "one squeezed logit": lambda z: (z[:, 1:] - z[:, :1]).squeeze(),
    "one probability": lambda z: torch.sigmoid(z[:, 1] - z[:, 0]),
    "attribute": lambda z: SimpleNamespace(logits=z),
    "dictionary": lambda z: {"logits": z},
}


class Net(nn.Module):
    def __init__(self, form=None):
        super().__init__()
        self.first, self.last, self.form, self.scale = nn.Linear(6, 8), nn.Linear(8, 2), form, 1

    def forward(self, x):
        logits = self.last(self.first(x).relu()) * self.scale
        return FORMS[self.form](logits) if self.form else logits


def pruned(model, amount=0.5):
    prune.l1_unstructured(model.first, "weight", amount)
    return model


def fleet(factory, train=RECIPE, data=DATA):
    return Fleet(data, factory, train, validation=np.arange(100, 120), batch_size=32)


def signals(factory, name, **options):
    return fleet(factory, **options).read([SHADOW], [name and method(name)], ROWS)[0].signal[0]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_output_trains_unlearns_and_reads_like_logits(form):
    for name in (None, "retrain", "badteach", "ssd_ft"):
        np.testing.assert_allclose(signals(lambda: Net(form), name), signals(Net, name), atol=2e-3)
    assert Logits(Net(form), X[:2])(X[:1]).shape == (1, 2)


@pytest.mark.parametrize("form", ["probabilities", "one probability", "attribute"])
def test_the_views_see_through_the_form_of_the_outputs(form):
    found, expected = (
        ulib.audit(lambda one=one: Net(one), (X, Y), "identity", trainings=2, epochs=2).evidence
        for one in (form, None)
    )
    for view in ("neighbours", "relearning", "4_bits"):
        ours, theirs = (one.unlearned_views[..., list(one.view).index(view)] for one in (found, expected))
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_small_logits_are_no_probabilities_and_a_softmax_may_wait_for_evaluation():
    small = nn.Linear(6, 1)
    small.weight.data *= 0.01
    small.bias.data.fill_(0.5)
    assert torch.equal(Logits(small, X)(X)[:, 1:], small(X))

    class Shy(Net):
        def forward(self, x):
            return super().forward(x) if self.training else super().forward(x).softmax(1)

    np.testing.assert_allclose(signals(Shy, "finetune"), signals(Net, "finetune"), atol=2e-3)


def test_a_users_functions_get_their_own_model():
    def train(model, loader):
        assert type(model) is Net

    def unlearn(model, retain, forget, validation, context):
        assert type(model) is type(context.fresh_model()) is Net and model(X).shape == (200,)

    report = ulib.audit(lambda: Net("one probability"), (X, Y), unlearn, train=train, shadows=3)
    assert set(report.table["method"]) == {"unlearn", "retrain", "identity"}


def test_a_stack_with_one_logit_learns():
    report = ulib.audit(lambda: nn.Linear(6, 1), (X, Y), "finetune", shadows=3, epochs=30, lr=0.1)
    assert report.table.query("metric == 'test_accuracy'")["value"].min() > 0.8


@pytest.mark.parametrize("habit", ["softmax", "pruned", "float16"])
def test_one_model_is_read_as_it_answers(habit):
    model = RECIPE(Net(), Loader.over(DATA, ROWS))
    model = pruned(model) if habit == "pruned" else model
    expected = model(X[80:120]).softmax(1)[range(40), Y[80:120]].detach()
    model = {"softmax": nn.Sequential(model, nn.Softmax(1))}.get(habit, model)
    report = ulib.audit_model(
        model.half() if habit == "float16" else model, Net, **SETS, references=4, epochs=1
    )
    found = report.details["Records"].sort_values("record")["confidence"]
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("name", catalogue.CLASSIFIER)
def test_built_ins_serve_pruned_and_float16_models(name):
    half = Dataset("half", X.half(), Y, DATA.classes)
    options = {"train": AdamRecipe(epochs=2, lr=0.01)}
    whole = signals(Net, name, **options)
    np.testing.assert_allclose(signals(lambda: pruned(Net(), 0), name, **options), whole, atol=2e-3)
    np.testing.assert_allclose(signals(lambda: Net().half(), name, data=half, **options), whole, atol=0.05)


def made_permanent(model):
    prune.remove(model.first, "weight")
    return model


@pytest.mark.parametrize(
    ("factory", "change"),
    [
        (Net, pruned),
        (lambda: pruned(Net()), pruned),
        (lambda: pruned(Net()), made_permanent),
        (Net, AveragedModel),
        (Net, nn.DataParallel),
    ],
)
def test_what_is_audited_is_what_train_returned(factory, change, empty_cache):
    def train(model, loader):
        trained = change(RECIPE(model, loader))
        torch.save(trained(X).detach(), empty_cache.with_name("answers"))
        return trained

    models = fleet(factory, train)
    found = models.read([SHADOW], [None], ROWS)[0].signal[0]
    np.testing.assert_allclose(found, margin(torch.load(empty_cache.with_name("answers")), Y), atol=1e-5)
    restored = models.model(SHADOW).first
    weight = restored.weight.clone()
    restored(X)
    assert torch.equal(weight, restored.weight)


def test_models_that_train_pruned_are_not_stacked():
    def train(model, loader):
        return prune.l1_unstructured(Recipe(epochs=10)(model, loader), "weight", 0.3)

    report = ulib.audit(lambda: nn.Linear(6, 2), (X, Y), "identity", train=train, shadows=3)
    assert report.table.query("metric == 'test_accuracy'")["value"].min() > 0.7


@pytest.mark.parametrize("habit", [*FORMS, "float16", "backward hook"])
def test_coverage_reads_the_same_signals_through_each_habit(habit):
    model, expected = Net(habit if habit in FORMS else None).half().float(), Net()
    expected.load_state_dict(model.state_dict())
    if habit == "float16":
        model = nn.Sequential(model, nn.Softmax(1)).half()
    if habit == "backward hook":
        model.last.register_full_backward_hook(lambda *_: pytest.fail("the hook ran"))
    found, wanted = (read_signals(one, X[:9], anchors=X[:2])["jacobian"] for one in (model, expected))
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    with pytest.raises(ulib.UlibError, match="takes one tensor"):
        read_signals(model, (X, X))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "scale", 2),
        lambda model: setattr(model, "first", parametrizations.weight_norm(model.first)),
        lambda model: setattr(model, "last", nn.Linear(8, 3)),
        lambda model: nn.Sequential(model, nn.Linear(2, 2)),
    ],
)
def test_a_model_that_its_weights_do_not_restore_is_refused(change):
    with pytest.raises(ulib.UlibError, match="another model would be audited"):
        signals(Net, None, train=lambda model, loader: change(RECIPE(model, loader)))


def test_a_library_can_rebuild_the_loader():
    given = Loader.over(DATA, ROWS[:50], batch_size=25)
    options = ("collate_fn", "num_workers", "pin_memory", "drop_last", "timeout", "generator", "batch_size")
    rebuilt = DataLoader(given.dataset, **{name: getattr(given, name) for name in options})
    assert torch.equal(torch.cat([x for x, _ in rebuilt]), X[:50])
    assert not hasattr(given, "no_such_thing")


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"sampler": SubsetRandomSampler([9, 3, 5, 70, 12, 31, 40, 8])}, [3, 5, 8, 9, 12, 31, 40, 70]),
        ({"sampler": [9, 3]}, [9, 3]),
        ({"sampler": [[4, 2], [7]], "batch_size": None}, [4, 2, 7]),
        ({"batch_sampler": [[4, 2], [7]]}, [4, 2, 7]),
        ({"shuffle": True, "batch_size": 64, "drop_last": True}, ROWS),
        ({"sampler": WeightedRandomSampler(np.ones(200), 200)}, ROWS),
    ],
)
def test_a_loader_stands_for_the_examples_that_it_yields(options, rows):
    assert torch.equal(read_part(DataLoader(TensorDataset(X, Y), **options), "forget")[0], X[rows])


class Pair(Net):
    def forward(self, left, right):
        return super().forward(left + right)


@pytest.mark.parametrize(
    ("factory", "data", "message"),
    [
        (Net, ((X, X), Y), "takes one tensor"),
        (Net, ([X.numpy(), X[:, :2].numpy()], Y), "takes one tensor"),
        (Net, ({"ids": X, "mask": X}, Y), "takes one tensor"),
        (Net, TensorDataset(X, X, Y), "takes one tensor"),
        (Pair, (X, Y), "takes one tensor"),
        (lambda: nn.GRU(6, 2), (X, Y), "Wrap it in a module"),
        (lambda: nn.Conv1d(1, 2, 3), (X[:, None], Y), "Flatten or pool"),
    ],
)
def test_what_cannot_be_served_gets_the_way_out(factory, data, message):
    with pytest.raises((ulib.UlibError, TypeError), match=message):
        ulib.audit(factory, data, "identity")
