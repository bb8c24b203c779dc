"""The workloads that train models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from ulib.bench.machine import Bench
from ulib.bench.race import Way, Workload
from ulib.bench.usual import UsualTrainer, in_default_layout
from ulib.data import Dataset, load_images
from ulib.fleet import Compute, Fleet, Method, Recipe, Shadow, model_factory
from ulib.fleet.jobs import Query, train_originals, unlearn_and_read
from ulib.fleet.networks import NetworkTrainer
from ulib.membership import Experiment, Games, Schedule
from ulib.unlearning import method

EIGHT_METHODS = ("identity", "retrain", "finetune", "randlabel", "l1_sparse", "ga", "neggrad_plus", "scrub")


@dataclass(frozen=True)
class Study:
    """Shadows to train and methods to apply. Each way gives test accuracies, `[shadows, methods]`."""

    data: Dataset
    model: str
    recipe: Recipe
    batch_size: int
    methods: Sequence[Method]
    shadows: int
    targets: int
    background: int
    test: int

    def schedule(self) -> tuple[Schedule, np.ndarray]:
        parts = self.data.split(targets=self.targets, test=self.test)
        models = self.shadows + -self.shadows % 3
        schedule = Schedule.thirds(
            parts["targets"], parts["rest"], shadows=models, background=self.background
        )
        cut = {name: getattr(schedule, name)[: self.shadows] for name in ("role", "background", "group")}
        return replace(schedule, **cut), parts["test"]

    def by_fleet(self, compute: Compute, audit: bool = False) -> np.ndarray:
        factory = model_factory(self.model, self.data)
        fleet = Fleet(self.data, factory, self.recipe, batch_size=self.batch_size, compute=compute)
        outcomes = Experiment(fleet, *self.schedule()).run(self.methods, retrained=False)
        Games(outcomes, ["ruli_privacy"] if audit else []).table("auc")
        return np.stack([outcome.measures["test_accuracy"] for outcome in outcomes.values()], 1)

    def one_by_one(self, trainer: NetworkTrainer, shadows: int, workers: Compute | None = None) -> np.ndarray:
        """In this process, with an original for each method, or in `workers`, with one for all."""
        schedule, test = self.schedule()
        query = Query(np.concatenate([schedule.targets, test]), np.zeros(0, dtype=np.int64))
        shared = (trainer, self.methods, query)
        chosen = schedule.shadows()[:shadows]
        if workers:
            correct = [found for _, found in sorted(workers.map(_one_shadow, shared, chosen))]
        else:
            correct = [_one_shadow(shared, one, share=False) for one in chosen]
        return np.array(correct)[..., -self.test :].mean(-1)


def _one_shadow(
    shared: tuple[NetworkTrainer, Sequence[Method], Query], shadow: Shadow, share: bool = True
) -> np.ndarray:
    """Train, query, unlearn and query again. Unless they `share` it, each method trains its own original."""
    trainer, methods, query = shared
    original = train_originals(trainer, [shadow])
    correct = []
    unlearn_and_read(trainer, [shadow], original, [None], query)
    for position, one in enumerate(methods):
        if position and not share:
            original = train_originals(trainer, [shadow])
        [[after]] = unlearn_and_read(trainer, [shadow], original, [one], query)
        correct.append(after.correct[0])
    return np.array(correct)


def usual_trainer(study: Study, device: str) -> NetworkTrainer:
    # Images stored pixel by pixel spare the baseline a copy of each.
    decoded = replace(study.data, x=study.data.x.contiguous(memory_format=torch.channels_last))
    factory = partial(in_default_layout, model_factory(study.model, study.data))
    return UsualTrainer(decoded, factory, study.recipe, study.batch_size, False, device)


def _workload(bench: Bench, study: Study, work: str, *, target: float, timed: int = 1) -> Workload:
    """The baseline is timed on `timed` shadows, and the alternative on that many a worker."""
    if bench.small:
        quick = [one.using(epochs=1) if "epochs" in one.search else one for one in study.methods]
        study = replace(study, recipe=replace(study.recipe, epochs=1), methods=quick, targets=12, test=100)
        study = replace(study, shadows=min(study.shadows, 9), background=8)
        timed = 1
    bench.start_workers()
    data = study.data
    compute = bench.compute
    several = len(study.methods) > 1
    data.distinct, data.sha256  # noqa: B018 (loading data is not timed)
    factory = model_factory(study.model, data)
    resident = NetworkTrainer(data, factory, study.recipe, study.batch_size, False, compute.device)
    return Workload(
        work,
        Way("A fleet, which also stores every model", partial(study.by_fleet, compute, several)),
        Way(
            "One model at a time on all threads, from a DataLoader that converts each image"
            + several * "; shadows retrained for each method; attacks not charged",
            partial(study.one_by_one, usual_trainer(study, compute.device), timed),
        ),
        Way(
            "One model at a time in each worker, on resident channels-last tensors"
            + several * "; shadows shared by the methods; attacks not charged",
            partial(study.one_by_one, resident, timed * compute.workers, compute),
        ),
        target,
        compared="gap in mean test accuracy",
        difference=lambda ours, theirs: float(abs(ours.mean() - theirs.mean())),
        tolerance=0.06,  # rounding makes two runs of one CNN drift a few points apart
    )


def digit_study(shadows: int = 48, epochs: int = 60) -> Study:
    digits = load_images("digits")
    recipe = Recipe(epochs=epochs, lr=0.3, weight_decay=0)
    digits = replace(digits, x=(255 * digits.x).round().byte())
    methods = [method("finetune", epochs=5)]
    return Study(digits, "mlp", recipe, 64, methods, shadows, targets=600, background=200, test=500)


def _image_study(bench: Bench, methods: Sequence[Method], shadows: int, images: int) -> Study:
    """Each model trains on this many `images`, and forgets an eighth of them."""
    sizes = {"targets": images * 3 // 8, "background": images * 3 // 4, "test": min(images, 1000)}
    shadows = shadows if bench.compute.device == "cpu" else 48
    return Study(bench.images, "cnn", Recipe(epochs=10, lr=0.05), 128, methods, shadows, **sizes)


def mlp_fleet(bench: Bench) -> Workload:
    work = "Train 48 MLPs on 600 digits for 60 epochs, and Finetune each for 5"
    return _workload(bench, digit_study(), work, target=12, timed=3)


def cnn_fleet(bench: Bench) -> Workload:
    images, epochs = 2048, 3
    study = _image_study(bench, [method("finetune", epochs=epochs)], bench.compute.workers, images)
    models = f"{study.shadows} CNNs" if study.shadows > 1 else "a CNN"
    work = f"Train {models} on {images:,} images for 10 epochs, and Finetune each for {epochs}"
    model = model_factory("cnn", study.data)()
    with FlopCounterMode(display=False) as forward:
        logits = model(study.data.inputs(slice(2)))
    with FlopCounterMode(display=False) as backward:
        logits.backward(torch.ones_like(logits))
    steps = study.recipe.epochs * images + epochs * (images - study.targets // 3)
    queries = 2 * (study.targets + study.test)
    each = ((steps + queries) * forward.get_total_flops() + steps * backward.get_total_flops()) / 2
    return _workload(bench, study, work, target=3.5)._replace(flops=study.shadows * each)


def comparison(bench: Bench) -> Workload:
    methods = [method(name, model="cnn") for name in EIGHT_METHODS]
    images = 512
    study = _image_study(bench, methods, max(12, bench.compute.workers), images)
    work = f"Audit eight methods on {study.shadows} CNNs of {images} images each, from an empty cache"
    return _workload(bench, study, work, target=8)
