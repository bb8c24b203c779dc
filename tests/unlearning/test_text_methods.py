import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ulib import UlibError
from ulib.data import Dataset, load_text
from ulib.fleet import Fleet, LanguageModel, Loader, TextRecipe, read_span
from ulib.fleet.text.training import label_log_probs
from ulib.membership import FORGET, OUT, Experiment, Schedule, play
from ulib.unlearning import text_method
from ulib.unlearning.text import npo_loss

# Each input token appears once, so a table of logits has one row for each position of each passage.
DATA = Dataset(
    "toy", torch.arange(12).view(3, 4), torch.tensor([[0, 1, 2, 0], [2, 1, 0, -100], [1, 1, 2, -100]])
)
SPANS, RETAINED = [2, 3, 5, 6], [8, 9, 10]


def unlearned(name, model, **settings):
    method = text_method(name, **{"span": 2, "lr": 0.1, "epochs": 1, "repair_epochs": 0} | settings)
    retain, forget = Loader.over(DATA, np.array([2])), Loader.over(DATA, np.array([0, 1]))
    return method.function(model, retain, forget, retain, **method.settings)


def test_npo_starts_at_its_closed_form_with_the_gradient_of_ascent():
    log_probs = torch.randn(5, 7, generator=torch.Generator().manual_seed(0)).requires_grad_()
    loss = npo_loss(log_probs, log_probs.detach(), 0.1)
    assert loss.item() == pytest.approx(13.86294, abs=1e-5)
    assert torch.allclose(
        *(torch.autograd.grad(one, log_probs)[0] for one in (loss, log_probs.sum(1).mean()))
    )


def test_npo_sums_over_the_span_and_ignores_a_shift_of_the_logits():
    assert npo_loss(torch.full((1, 7), -3.0), torch.full((1, 7), -1.0), 0.1).item() == pytest.approx(
        20 * math.log1p(math.exp(-1.4))
    )
    logits = torch.randn(3, 4, 3, generator=torch.Generator().manual_seed(0))
    tables = [nn.Embedding.from_pretrained(one.view(12, 3)) for one in (logits - 50, logits)]
    shifted = npo_loss(*(label_log_probs(table, DATA.x, DATA.y) for table in tables), 0.1)
    assert shifted.item() == pytest.approx(13.86294, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "repair_epochs", "raised"),
    [("ga", 0, []), ("npo", 0, []), ("ga_gdr", 0, RETAINED), ("ga", 1, RETAINED)],
)
def test_a_step_lowers_the_spans_and_touches_no_prefix_or_padding(name, repair_epochs, raised):
    model = nn.Embedding.from_pretrained(torch.zeros(12, 3), freeze=False)
    logits = unlearned(name, model, repair_epochs=repair_epochs, repair_lr=0.1).weight.detach()
    # Adam's first step moves each logit by lr, against the sign of its gradient.
    towards = 0.1 * (2 * (DATA.y.view(12, 1) == torch.arange(3)) - 1)
    expected = torch.zeros(12, 3)
    expected[SPANS], expected[raised] = -towards[SPANS], towards[raised]
    assert torch.allclose(logits, expected, atol=2e-4)


@pytest.mark.parametrize("name", ["ga", "ga_gdr", "npo", "simnpo"])
def test_many_steps_match_a_plain_loop(name):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(12, 4), nn.Linear(4, 3))
    twin, original = copy.deepcopy(model), copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(twin.parameters())

    def losses(net, positions):
        return cross_entropy(net(torch.tensor(positions)), DATA.y.flatten()[positions], reduction="none")

    for step in range(8):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 8)
        loss = -losses(twin, SPANS).mean() + (name == "ga_gdr") * losses(twin, RETAINED).mean()
        if name == "npo":
            delta = (losses(original, SPANS) - losses(twin, SPANS)).view(2, 2).sum(1)
            loss = -20 * torch.sigmoid(-0.1 * delta).log().mean()
        if name == "simnpo":
            mean_losses = losses(twin, SPANS).view(2, 2).mean(1)
            loss = -0.125 * 2 / 4.5 * torch.sigmoid(4.5 * mean_losses).log().mean()
            loss = loss + losses(twin, RETAINED).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert torch.allclose(unlearned(name, model, epochs=8)(DATA.x), twin(DATA.x), atol=1e-4)


def test_rmu_matches_a_plain_loop_on_the_hidden_states():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=12, **shape))
    twin, original = copy.deepcopy(model), copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(twin.parameters())

    def states(net, positions):
        return net(DATA.x, output_hidden_states=True).hidden_states[2].flatten(0, 1)[positions]

    torch.manual_seed(1)
    target = 2 * nn.functional.normalize(torch.rand(8), dim=0)
    for step in range(4):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 4)
        moved = states(twin, RETAINED) - states(original, RETAINED)
        optimizer.zero_grad()
        ((states(twin, SPANS) - target).square().mean() + moved.square().mean()).backward()
        optimizer.step()
    torch.manual_seed(1)
    result = unlearned("rmu", model, epochs=4)
    torch.testing.assert_close(result(DATA.x).logits, twin(DATA.x).logits, atol=1e-3, rtol=0)
    with pytest.raises(UlibError, match="needs block 3"):
        unlearned("rmu", model, layer=3)


def test_the_audit_catches_identity_and_clears_retrain():
    passages = load_text("pydoc", model="tiny", passages=100, length=10)
    parts = passages.split(targets=90, test=10)
    fleet = Fleet(
        passages, LanguageModel("tiny", passages).factory, TextRecipe(epochs=10, lr=0.03), batch_size=32
    )
    schedule = Schedule.thirds(parts["targets"], parts["rest"], shadows=12, background=0)
    methods = [
        text_method(name, lr=0.02, epochs=8, repair_epochs=0) for name in ("identity", "retrain", "ga")
    ]
    found = Experiment(fleet, schedule, parts["test"], read=read_span, signal="log_prob").run(
        methods, retrained=False
    )
    assert play(found["identity"].evidence, "ruli_privacy").auc().low > 0.8
    assert play(found["retrain"].evidence, "ruli_privacy").auc().value == pytest.approx(0.5, abs=0.08)
    drop = found["ga"].evidence.original - found["ga"].evidence.unlearned
    assert drop[schedule.role == FORGET].mean() > max(0, drop[schedule.role == OUT].mean())


def test_names_and_settings_are_checked():
    with pytest.raises(UlibError, match="Choose from: identity, retrain, ga, ga_gdr, npo"):
        text_method("scrub")
    with pytest.raises(UlibError, match="Did you mean 'epochs'"):
        text_method("npo", epoch=1)
    with pytest.raises(UlibError, match="lr of ga cannot be 0"):
        text_method("ga", lr=0)
    own = text_method(lambda model, retain, forget, validation: model, lr=1.0)
    assert not own.builtin
    assert not own.settings
