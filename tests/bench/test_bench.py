import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from ulib import UlibError
from ulib.bench import fleets, machine, race, scaling, suite
from ulib.bench.machine import Bench
from ulib.bench.race import Way, Workload
from ulib.bench.summary import markdown
from ulib.bench.usual import in_default_layout
from ulib.bench.verdicts import FEWEST
from ulib.cli import app
from ulib.fleet import Compute, model_factory
from ulib.fleet import fleet as fleet_module
from ulib.fleet.seeds import seeded
from ulib.membership import Evidence, decide
from ulib.studies.catalog import ROOT

CPU = Compute("cpu", 1, None)


@pytest.fixture(scope="module")
def small():
    return Bench(CPU, machine.stand_in(), small=True)


@pytest.fixture(autouse=True)
def one_core_and_no_cifar(monkeypatch):
    def load(name, load=machine.load_images):
        if name == "cifar10":
            raise UlibError("Could not download it.")
        return load(name)

    monkeypatch.setattr(machine, "load_images", load)
    monkeypatch.setattr(suite.loky, "cpu_count", lambda **_: 1)


@pytest.fixture
def scripted(monkeypatch):
    """A workload of 12 rows whose ways take scripted seconds, and the order and caches that they ran with."""
    clock, calls = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(race, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def way(name, rows, seconds, error=0.0):
        def run():
            clock.now += seconds[sum(called == name for called, _ in calls) % 3]
            calls.append((name, os.environ["ULIB_CACHE"]))
            return np.arange(rows) + error

        return Way(name, run)

    def make(error=0.0, target=5):
        ways = way("ulib", 12, [1, 2, 1]), way("baseline", 3, [10, 10, 30], error), way("other", 6, [1, 1, 1])
        return Workload("Counting", *ways, target)

    return make, calls


def test_ways_take_turns_from_empty_caches_and_parts_are_scaled(scripted):
    make, calls = scripted
    before = os.environ["ULIB_CACHE"]
    result = race.race(make(), 3, CPU)
    assert "".join(name[0] for name, _ in calls) == "ubo" + "bou" + "oub"
    assert len({cache for _, cache in calls} - {before}) == 9 and os.environ["ULIB_CACHE"] == before
    assert result.speedup("baseline").tolist() == [40, 20, 120]
    assert result.speedup("alternative").tolist() == [2, 1, 2]


@pytest.mark.parametrize(
    ("name", "error", "cells"),
    [
        ("gradients", 0, "40.0× (20.0–120) | 5×, met | 2.00× (1.00–2.00)"),
        ("attack", 0, "40.0× (20.0–120) | 300×, missed | 2.00× (1.00–2.00)"),
        ("attack", 0.1, "outputs differ | outputs differ | outputs differ"),
        ("attack", np.nan, "outputs differ | outputs differ | outputs differ"),
    ],
)
def test_the_table_gives_a_ratio_only_for_equal_outputs(scripted, monkeypatch, name, error, cells):
    make, _ = scripted
    monkeypatch.setitem(suite.WORKLOADS, name, lambda bench: make(error, 300 if name == "attack" else 5))
    report = suite.benchmark(only=[name])
    assert " ".join(markdown(report).splitlines()[2].split()) == f"| {name} | 1.00 | 40.0 | {cells} |"
    speedup = report.table.set_index("metric").loc["speedup"]
    assert speedup["status"] == ("undefined" if error else "ok")
    assert [text.get_text() for text in report.plot().axes[0].texts] == ["outputs differ"] * 3 * bool(error)
    assert error or speedup["low"] < speedup["value"] == 40 < speedup["high"]


@pytest.mark.parametrize("name", suite.WORKLOADS)
def test_the_three_ways_agree(name, small):
    result = race.race(suite.WORKLOADS[name](small)._replace(flops=0), 1, CPU)
    assert result.difference <= result.workload.tolerance / 5


@pytest.mark.parametrize(("name", "verdict"), [("badteach", "LEAK"), ("retrain", "PASS")])
def test_the_fewest_shadows_are_those_of_the_editions_evidence(name, verdict):
    stored = name.replace("badteach", "badteach_harder")  # which has the settings that the benchmark runs
    evidence = Evidence.load(ROOT / "book" / "edition" / "evidence" / f"cifar10_{stored}.npz")
    fewer, enough = (decide(evidence.subset(models=slice(FEWEST[name] - less))).verdict for less in (3, 0))
    assert (fewer, enough) == ("INCONCLUSIVE", verdict)


def test_ulib_trains_anew_in_every_round(small, monkeypatch):
    work, trained = fleet_module._work, []
    monkeypatch.setattr(fleet_module, "_work", lambda s, job: trained.append(not job.query) or work(s, job))
    race.race(fleets.mlp_fleet(small), 2, CPU)
    assert sum(trained) == 2


def test_the_baseline_gets_the_same_model_in_the_default_layout(small):
    factory, x = model_factory("cnn", small.images), small.images.inputs(slice(4))
    with seeded(0):
        ours = factory()
    with seeded(0):
        usual = in_default_layout(factory)
    assert all(type(layer).__module__.startswith("torch.nn") for layer in usual)
    torch.testing.assert_close(usual(x), ours(x))


def test_arithmetic_is_counted_as_by_hand(small):
    stem, rest = 16 * 16 * 16 * 3 * 4, 16 * 16 * 32 * 16 * 9 + 8 * 8 * 64 * 32 * 9 + 1024 * 10
    steps, queries = 10 * 2048 + 3 * 1792, 2 * (768 + 1000)
    # A step is three products a layer, but the images need no gradient.
    assert fleets.cnn_fleet(small).flops == 2 * (steps * (2 * stem + 3 * rest) + queries * (stem + rest))


def test_the_command_says_what_stood_in_and_draws_the_scaling(monkeypatch, tmp_path):
    monkeypatch.setitem(
        suite.WORKLOADS, "cnn_fleet", lambda b: fleets.cnn_fleet(setattr(b, "small", True) or b)
    )
    monkeypatch.setattr(race, "_matrix_product_rate", lambda _: 1e11)
    monkeypatch.setattr(
        suite, "measure_scaling", lambda _: pd.DataFrame(scaling.grow("examples", (6, 60), "cpu"))
    )
    monkeypatch.setattr(scaling, "digit_study", lambda shadows, epochs: fleets.digit_study(9, 1))
    monkeypatch.setenv("ULIB_SCHEDULER", "pretend://never-asked")
    arguments = ["bench", "--only", "cnn_fleet,scaling", "--rounds", "1", "--out", str(tmp_path)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    for text in ("| cnn_fleet ", "stood in for CIFAR-10", "Measured on", "is in no ratio", "100 GFLOP/s"):
        assert text in result.stdout
    saved = json.loads((tmp_path / "results.json").read_text())
    assert list(saved["provenance"]["data"]) == ["enlarged_digits"]
    values = {(row["workload"], row["metric"]): row["value"] for row in saved["table"]}
    assert values["cnn_fleet", "speedup"] > 0 and values["cnn_fleet", "share_of_peak"] > 0
    assert values["scaling_examples", "peak_mb"] > 50
    assert (tmp_path / "report.html").read_text().count("<img") == 2


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--only", "atack"], "Did you mean 'attack'"),
        (["--rounds", "0"], "at least 1"),
        (["--device", "tpu"], "no device"),
    ],
)
def test_bad_options_are_named(option, message, tmp_path):
    result = CliRunner().invoke(app, ["bench", *option, "--out", str(tmp_path)])
    assert result.exit_code == 2 and message in result.output


def test_none_of_the_books_packages_is_needed():
    book = [
        "IPython",
        "jupyter_book",
        "jupyter_client",
        "nbclient",
        "nbformat",
        "papermill",
        "shap",
        "sphinx",
    ]
    # SciPy comes first, since it takes any entry named sphinx for Sphinx itself.
    script = (
        f"import sys, scipy.stats; sys.modules.update(dict.fromkeys({book})); import ulib.cli, "
        "ulib.bench.suite"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
