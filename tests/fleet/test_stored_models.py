"""No change to a training meets the old models, and no rerun trains more than the rehearsal."""

import importlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import ulib
from ulib.cli import app
from ulib.data import Dataset
from ulib.fleet import Compute, Fleet, Recipe, Shadow, rehearsal
from ulib.fleet.store import Store
from ulib.tasks import Task

pytestmark = pytest.mark.usefixtures("empty_cache")

X = torch.randn(400, 6, generator=torch.Generator().manual_seed(0))
DATA = Dataset("toy", X, X[:, :3].argmax(1), ("a", "b", "c"))
SHADOWS = [Shadow(seed, np.arange(seed, 130 + seed)) for seed in range(2)]
ROWS = np.arange(300, 320)

# A user's script. `V` stands for 1, and after the change for 2.
SCRIPT = """
import builtins, configparser, functools, importlib, json, linecache, logging, os, runpy, sqlite3, sys
import threading, types
from pathlib import Path
import numpy as np, pandas as pd, torch
from torch import nn
from torch.nn.functional import cross_entropy

class Net(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)
    def forward(self, x):
        return super().forward(x) / (1 if self.training else {temperature})

def train(model, loader):
    optimizer = torch.optim.{optimizer}(model.parameters(), {lr}, weight_decay={decay})
    for epoch in range({epochs}):
        for step, (x, y) in enumerate(loader):
            loss = {loss}
            loss.backward()
            {step}
            optimizer.step()
            optimizer.zero_grad()
        {after_epoch}
    {finally_}

{source}
"""
USUAL = {
    "optimizer": "SGD",
    "lr": "0.1",
    "decay": "0",
    "epochs": "2",
    "loss": "cross_entropy(model(x), y)",
    "temperature": "1",
    **dict.fromkeys(("step", "after_epoch", "finally_"), "pass"),
}
TEXT, MODULE = "Path('v.txt').write_text('V'); ", "Path('own_v.py').write_text('N = V' + ' ' * V); "
# How a value reaches the training, as the learning rate.
ROUTES = {
    "constant": "value = lambda: V",
    "global": "N = V; value = lambda: N",
    "closure": "value = (lambda n: lambda: n)(V)",
    "default argument": "value = lambda n=V: n",
    "partial": "value = functools.partial(int, V)",
    "class attribute": "class Config: n = V\nvalue = lambda: Config.n",
    "function attribute": "value = lambda: value.n\nvalue.n = V",
    "own module": MODULE + "import own_v; value = lambda: own_v.N",
    "module as an argument": MODULE + "import own_v; get = lambda m: m.N; value = lambda: get(own_v)",
    "getattr on a module": MODULE + "import own_v; value = lambda: getattr(own_v, 'N')",
    "module by name": MODULE + "value = lambda: importlib.import_module('own_v').N",
    "script run by path": MODULE + "value = lambda: runpy.run_path('own_v.py')['N']",
    "eval": "N = V; value = lambda: eval('N')",
    "attribute of a library": "json.planted = V; value = lambda: json.planted",
    "builtin": "builtins.planted = V; value = lambda: planted",
    "command line": "sys.argv = ['train', 'V']; value = lambda: int(sys.argv[1])",
    "environment": "os.environ['PLANTED'] = 'V'; value = lambda: int(os.environ['PLANTED'])",
    "environment, by a library": (
        "os.environ['PLANTED'] = 'V'; value = lambda: int(os.path.expandvars('$PLANTED'))"
    ),
    "text file": TEXT + "value = lambda: int(Path('v.txt').read_text())",
    "file read by pandas": TEXT + "value = lambda: int(pd.read_fwf('v.txt').columns[0])",
    "file read by configparser": (
        "Path('v.ini').write_text('[a]\\nn = V')\n"
        "def value(): (c := configparser.ConfigParser()).read('v.ini'); return c.getint('a', 'n')"
    ),
    "memory map": "np.array([V.]).tofile('v.bin'); value = lambda: float(np.memmap('v.bin', 'float64')[0])",
    "listing of a folder": "Path('partV').touch(); value = lambda: len(list(Path().glob('part*')))",
    "database": (
        "Path('v.db').write_text(''); sqlite3.connect('v.db').executescript('create table t as select V')\n"
        "value = lambda: sqlite3.connect('v.db').execute('select * from t').fetchone()[0]"
    ),
    "open connection": (
        "db = sqlite3.connect(':memory:'); db.execute('create table t as select V')\n"
        "value = lambda: db.execute('select * from t').fetchone()[0]"
    ),
    "thread-local": "own = threading.local(); own.n = V; value = lambda: own.n",
    "logger's level": "logging.getLogger('own').setLevel(V); value = lambda: logging.getLogger('own').level",
}
# What a value that the code does not show may change.
USES = {
    "epochs": {"epochs": "value()"},
    "optimiser": {"optimizer": "__dict__[['SGD', 'Adam'][value() - 1]]"},
    "weight decay": {"decay": "value() / 100"},
    "label smoothing": {"loss": "cross_entropy(model(x), y, label_smoothing=value() / 10)"},
    "one class's weight": {"loss": "cross_entropy(model(x), y, torch.tensor([1.0, 1, value()]))"},
    "augmentation": {"loss": "cross_entropy(model(x + value() * torch.randn_like(x)), y)"},
    "clipping": {"step": "nn.utils.clip_grad_norm_(model.parameters(), value() / 10)"},
    "accumulation": {"step": "if (step + 1) % (2 * value()): continue"},
    "frozen layer": {"step": "if value() == 2: model.bias.grad = None"},
    "late epoch": {
        "epochs": "30",
        "after_epoch": "if epoch == 28: optimizer.param_groups[0]['lr'] /= value()",
    },
    "last touch": {"finally_": "model.weight.data *= value()"},
    "evaluation only": {"temperature": "value()"},
}
CHANGES = {name: {"source": source, "lr": "value() / 10"} for name, source in ROUTES.items()}
CHANGES |= {name: {"source": ROUTES["open connection"], **use} for name, use in USES.items()}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train"])
    monkeypatch.setenv("PLANTED", "")
    for module in ("json", "builtins"):
        monkeypatch.setattr(f"{module}.planted", 0, raising=False)
    yield
    sys.modules.pop("own_v", None)


def script(value=1, **parts):
    sys.modules.pop("own_v", None)
    importlib.invalidate_caches()
    exec(SCRIPT.format(**USUAL | parts).replace("V", str(value)), names := {"__name__": "__main__"})
    return names["Net"], names["train"]


def run(factory, train, **options):
    """The signals of a new fleet, and how many of its models were reused."""
    fleet = Fleet(DATA, factory, train, batch_size=32, **options)
    return fleet.read(SHADOWS, [None], ROWS)[0].signal, fleet.reuse.provenance()["models"]


@pytest.mark.filterwarnings("error:These models are not kept")
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_meets_no_stale_model_and_a_rerun_meets_them_all(change, monkeypatch, tmp_path):
    before, _ = run(*script(1, **CHANGES[change]))
    assert run(*script(1, **CHANGES[change]))[1] == len(SHADOWS)
    after, reused = run(*script(2, **CHANGES[change]))
    monkeypatch.setenv("ULIB_CACHE", str(tmp_path / "empty"))
    assert reused == 0 and not np.array_equal(before, after)
    np.testing.assert_array_equal(after, run(*script(2, **CHANGES[change]))[0])


@pytest.mark.slow
def test_a_rerun_in_another_process_trains_only_the_rehearsal():
    logged = "LOG.write(f'{len(loader.dataset)}\\n'); print(epoch, file=open('epochs.log', 'a'))"
    source = """
LOG = open('rows.log', 'a', buffering=1)
import ulib
x = torch.randn(400, 6, generator=torch.Generator().manual_seed(0))
report = ulib.audit(Net, (x, x[:, :3].argmax(1)), lambda *_: None, train=train, shadows=3)
report.save('report')
"""
    Path("own.py").write_text(SCRIPT.format(**USUAL | {"finally_": logged, "source": source}))
    sizes, reused = [], []
    for _ in range(2):
        subprocess.run([sys.executable, "own.py"], check=True)
        sizes.append(Path("rows.log").read_text().split())
        reused.append(json.loads(Path("report/results.json").read_text())["provenance"]["reused"])
        Path("rows.log").unlink()
    assert sizes[0][:2] == sizes[1] == ["64", "64"]
    # Three shadows with two retrainings each, and the twin that the search for kept parts needs.
    assert reused[0] == {"models": 0} and reused[1]["models"] == 3 * 3 + 1
    assert f"stored models were reused, from {reused[1]['oldest']}" in Path("report/report.html").read_text()


def test_what_a_rehearsal_cannot_see_is_declared_in_the_cache_key():
    unseen = {
        "source": ROUTES["open connection"],
        "finally_": "if len(loader.dataset) > 99: model.bias.data *= value()",
    }
    assert [run(*script(v, **unseen))[1] for v in (1, 2)] == [0, 2]
    assert [run(*script(v, **unseen), cache_key={"rules": v})[1] for v in (1, 2, 2)] == [0, 0, 2]
    with pytest.raises(ulib.UlibError, match="cache_key must be plain data"):
        run(*script(source=""), cache_key=threading.Lock())


DOUBTS = {
    "failed .AssertionError": {"step": "assert len(loader.dataset) > 99"},
    r"failed .*sys.exit\(0\)": {"step": "len(loader.dataset) > 99 or sys.exit(0)"},
    "no longer finite": {"finally_": "model.bias.data /= len(loader.dataset) > 99"},
    "two different results": {"lr": "np.random.default_rng().random()"},
    "changed nothing": {"step": "if step < 4: continue"},
    "stopped after 50 steps": {"epochs": "13"},
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_after_a_doubtful_rehearsal_nothing_is_kept_and_the_report_says_so(doubt, monkeypatch):
    monkeypatch.setattr(rehearsal, "_MOST_STEPS", 50)
    factory, train = script(source="", **DOUBTS[doubt])
    sets = {
        name: (X[rows], DATA.y[rows])
        for name, rows in {"retain": slice(300), "forget": ROWS, "unseen": ROWS + 50}.items()
    }
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"not kept.*{doubt}") as said:
            report = ulib.audit_model(factory(), factory, **sets, references=4, train=train)
        assert {str(said.pop(UserWarning).message), "No stored model was reused."} <= set(report.notes)
    assert not Store().entries()


def test_a_training_too_long_to_rehearse_is_kept_on_the_users_word(monkeypatch):
    monkeypatch.setattr(rehearsal, "_MOST_STEPS", 50)
    long = {**CHANGES["database"], "epochs": "13"}
    assert [run(*script(v, **long), cache_key="13 epochs")[1] for v in (1, 1, 2)] == [0, 2, 0]


def test_ulibs_own_training_of_plain_layers_is_not_rehearsed(monkeypatch):
    monkeypatch.setattr(rehearsal, "_rehearse", None)
    assert [run(lambda: nn.Linear(6, 3), Recipe(epochs=1))[1] for _ in range(2)] == [0, 2]


@pytest.mark.slow
def test_waiting_workers_see_what_the_rehearsal_saw(monkeypatch, tmp_path):
    late = (
        MODULE
        + "os.environ['PLANTED'] = 'V'\ndef value(): import own_v; return own_v.N * int(os.getenv('PLANTED'))"
    )
    for source, value in itertools.product([ROUTES["environment"], late], [1, 2]):
        signals = []
        for workers in (2, 1):
            monkeypatch.setenv("ULIB_CACHE", str(tmp_path / str(workers)))
            signals.append(
                run(*script(value, source=source, lr="value() / 10"), compute=Compute("cpu", workers, None))[
                    0
                ]
            )
        np.testing.assert_array_equal(*signals)


def test_any_tasks_fit_is_rehearsed():
    class Ridge(Task):
        def fit(self, model, x, y, seed):
            model["w"] = np.linalg.solve(x.T @ x + float(Path("penalty").read_text()) * np.eye(6), x.T @ y)

        def read(self, model, x, y):
            return {"signal": -np.abs(x @ model["w"] - y), "correct": x @ model["w"] * y > 0}

    def reused(penalty, **options):
        Path("penalty").write_text(penalty)
        x = X.double().numpy()
        sets = dict(
            zip(
                ("retain", "forget", "unseen"), ((x[at::3], x[at::3, 0] ** 3) for at in range(3)), strict=True
            )
        )
        report = ulib.audit_model({"w": np.ones(6)}, dict, **sets, references=4, task=Ridge, **options)
        return report.provenance["reused"]["models"]

    assert [reused("1"), reused("1"), reused("2"), reused("2", cache_key=1)] == [0, 4, 0, 0]


def test_the_command_lists_sizes_and_ages_and_clears_only_its_own(empty_cache):
    def cache(*flags):
        result = CliRunner().invoke(app, ["cache", *flags])
        assert result.exit_code == 0
        return result.output

    assert "Nothing is stored" in cache()
    run(lambda: nn.Linear(6, 3), Recipe(epochs=1))
    Store().put("ab" * 32, {"zeros": np.zeros(2_500_000, np.uint8)}, "Large")
    os.utime(empty_cache / "store" / "ab" / ("ab" * 32), (time.time() - 3 * 86400,) * 2)
    (empty_cache / "store" / "ab" / ("ab" + "0" * 62)).write_bytes(b"damaged")
    others = [empty_cache / name for name in ("notes.txt", "store/ab/mine", "store/own/file", "data/a.csv")]
    for file in others:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    lines = [" ".join(line.split()) for line in cache().splitlines()]
    assert "1 2.5 MB 3 days 3 days Large" in lines
    assert any(line.startswith("2 ") and "Models: Linear on toy" in line for line in lines)
    assert "Deleted 6 entries, 2.5 MB" in cache("--clear")
    assert {file for file in empty_cache.rglob("*") if file.is_file()} == set(others)
