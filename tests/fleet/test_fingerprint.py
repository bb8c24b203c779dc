import importlib
import os
import subprocess
import sys
import threading
from functools import partial

import pytest
import torch
from torch import nn

from ulib.behavior import read_signals
from ulib.fleet.fingerprint import fingerprint
from ulib.kernels.kde import kde_log_ratio

CELL = """
import torch
from torch import nn
RATE = 0.1
def helper(x):
    return x + 1
class Net(nn.Module):
    def forward(self, x):
        return x.relu()
@torch.no_grad()
def train(model, loader, epochs=3):
    "A docstring."
    return [helper(RATE) for _ in {"a", "b"}], Net()
"""


def cell_key(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return fingerprint(namespace["train"])


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.1", "0.2"), ("x + 1", "x + 2"), ("relu", "tanh"), ("epochs=3", "epochs=4"), ('"b"', '"c"')],
)
def test_an_edit_to_anything_a_function_reaches_changes_its_key(old, new):
    assert cell_key(CELL).durable
    assert cell_key(CELL.replace(old, new)) != cell_key(CELL)


def test_comments_and_docstrings_do_not():
    assert cell_key("# a comment\n" + CELL.replace("A docstring", "Another")) == cell_key(CELL)


@pytest.mark.parametrize("use", ["import own_helpers\ndef train():", "def train():\n    import own_helpers"])
def test_an_edit_to_the_users_own_module_changes_the_key(tmp_path, monkeypatch, use):
    monkeypatch.syspath_prepend(tmp_path)
    keys = []
    for body in ("1", "1 + len('')"):
        (tmp_path / "own_helpers.py").write_text(f"def step():\n    return {body}\n")
        importlib.invalidate_caches()
        keys.append(cell_key(f"{use}\n    return own_helpers.step()"))
        del sys.modules["own_helpers"]
    assert keys[0] != keys[1]


def test_closures_partials_weights_and_layer_settings_count():
    def closure(value):
        return lambda: value

    def layer(weight, p):
        model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Dropout(p))
        nn.init.constant_(model[0].weight, weight)
        return model

    def items():
        values = [closure(1), closure(2), partial(max, 1), partial(max, 2), 1, 1.0, True, torch.ones(1)]
        return [*values, layer(1, 0.1), layer(2, 0.1), layer(1, 0.2)]

    keys = [fingerprint(item) for item in items()]
    assert len(set(keys)) == len(keys)
    assert keys == [fingerprint(item) for item in items()]


def test_what_cannot_be_hashed_is_known_only_by_identity():
    lock = threading.Lock()
    assert not fingerprint(lock).durable
    assert fingerprint(lock) == fingerprint(lock) != fingerprint(threading.Lock())
    assert not cell_key("def train():\n    return open('settings.txt').read()").durable


def test_ulibs_own_readers_and_kernels_have_lasting_keys():
    assert fingerprint(read_signals, kde_log_ratio).durable


@pytest.mark.slow
def test_keys_are_the_same_in_another_process():
    program = (
        "from ulib.fleet import jobs, Recipe; from ulib.fleet.fingerprint import fingerprint;"
        "from ulib.unlearning import method;"
        "key = fingerprint(jobs.unlearn_and_read, Recipe(epochs=1), method('scrub_r').function, set('abc'))"
    )
    here = {}
    exec(program, here)
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    there = subprocess.check_output(
        [sys.executable, "-c", f"{program}; print(key)"], env=environment, text=True
    )
    assert here["key"].durable
    assert there.strip() == str(here["key"])


@pytest.mark.parametrize("order", [1, -1])
def test_using_an_optimiser_does_not_change_its_class(order):
    def make(rate):
        class Own(torch.optim.SGD):
            @torch.no_grad()
            def step(self):
                self.param_groups[0]["params"][0].mul_(rate)

        class Heir(Own):
            pass

        return Own, Heir

    classes = make(0.5)
    before = fingerprint(classes)
    for optimiser in classes[::order]:
        optimiser([nn.Parameter(torch.ones(1))])
        assert fingerprint(classes) == before
    others = make(0.9)
    others[0]([nn.Parameter(torch.ones(1))])
    assert fingerprint(others) != before


def test_one_object_that_cannot_be_hashed_spoils_no_other_key():
    before = fingerprint(fingerprint)
    assert not fingerprint(threading.Lock()).durable
    assert before.durable and fingerprint(fingerprint) == before
