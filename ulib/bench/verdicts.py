"""The time to the right verdict: an audit of few trainings, against shadow models trained the usual way."""

from dataclasses import replace
from functools import partial

import numpy as np

from ulib.bench.fleets import Study, usual_trainer
from ulib.bench.machine import Bench
from ulib.bench.race import Way, Workload
from ulib.fleet import Recipe, model_factory
from ulib.membership import audit
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS
from ulib.unlearning import method

_SHADOWS = 48
# The fewest shadows at which the full audit gives the edition's evidence the same verdict.
FEWEST = {"badteach": 9, "retrain": 24}


def _workload(name: str, right: str, target: float, bench: Bench) -> Workload:
    bench.start_workers()
    data = bench.images
    unlearn = method(name, model="cnn")
    data = data if not bench.small else replace(data, name="few", x=data.x[:100], y=data.y[:100])
    data.distinct, data.sha256  # noqa: B018 (loading data is not timed)
    recipe = Recipe(epochs=1 if bench.small else 10, lr=0.05)
    rows = len(data)
    # A shadow has as many images as in our audit, which keeps 64% of them.
    study = Study(data, "cnn", recipe, 128, [unlearn], 3, round(0.3 * rows), round(0.44 * rows), rows // 8)

    def ours() -> np.ndarray:
        factory = model_factory("cnn", data)
        workers = bench.compute.workers
        found = audit(factory, data, unlearn, train=recipe, batch_size=128, workers=workers)
        return np.array([{right: 0, INCONCLUSIVE: 0.1}.get(str(found.verdict), 1)])

    def usual(shadows: int) -> Way:
        text = f"{shadows} shadows, one at a time on all threads from a DataLoader; attacks not charged"
        return Way(
            text, partial(study.one_by_one, usual_trainer(study, bench.compute.device), 1), 1 / shadows
        )

    return Workload(
        f"Give {name} its {right} on a small CNN of {round(0.64 * rows):,} images",
        Way("ulib.audit, and its whole report", ours),
        usual(_SHADOWS),
        usual(FEWEST[name]),
        target,
        compared="error of ulib's verdict (0.1 is INCONCLUSIVE, and 1 is wrong)",
        difference=lambda error, _: float(error[0]),
        tolerance=0 if data.name == "cifar10" else 0.5,  # a stand-in may leave nothing to forget
    )


def verdict_leaking(bench: Bench) -> Workload:
    return _workload("badteach", LEAK, 50, bench)


def verdict_exact(bench: Bench) -> Workload:
    return _workload("retrain", PASS, 20, bench)
