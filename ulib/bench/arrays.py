"""The workloads that train nothing: the attack, per-example ε and gradient sketches."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from sklearn.neighbors import KernelDensity
from torch import Tensor
from torch.func import functional_call, grad, vmap

from ulib.behavior.classifier import Classifier
from ulib.behavior.signals import Sketch, gradient_sketch
from ulib.bench.machine import Bench
from ulib.bench.race import Way, Workload
from ulib.fleet import model_factory
from ulib.fleet.outputs import margin
from ulib.fleet.seeds import seeded
from ulib.kernels.epsilon import LARGEST, epsilon_sweep
from ulib.membership import FORGET, OUT, RETAIN, Evidence, Schedule, play

_DELTA = 1e-5


def attack(bench: Bench) -> Workload:
    models, targets, timed = (30, 6, 1) if bench.small else (96, 1200, 24)
    schedule = Schedule.thirds(np.arange(targets), np.zeros(0), shadows=models, background=0)
    role = schedule.role
    group = schedule.group
    rng = np.random.default_rng(0)
    signal = 3 * rng.normal(size=targets) + rng.normal(size=role.shape) + (role != OUT) * rng.random(targets)
    evidence = Evidence(original=signal, unlearned=signal, role=role, group=group)

    def per_example() -> np.ndarray:
        scores = np.full((timed, models), np.nan)
        for example, (roles, values) in enumerate(zip(role.T[:timed], signal.T, strict=False)):
            for held in np.unique(group):
                asked, densities = (group == held) & (roles != RETAIN), []
                for side in (FORGET, OUT):
                    seen = values[(group != held) & (roles == side), None]
                    kde = KernelDensity(bandwidth=seen.std(ddof=1) * len(seen) ** -0.2).fit(seen)
                    densities.append(kde.score_samples(values[asked, None]))
                scores[example, asked] = densities[0] - densities[1]
        return scores

    def broadcast() -> np.ndarray:
        def log_density(seen: np.ndarray, asked: np.ndarray) -> np.ndarray:
            width = seen.std(axis=1, ddof=1, keepdims=True) * seen.shape[1] ** -0.2
            exponents = -0.5 * ((asked[..., None] - seen[:, None]) / width[..., None]) ** 2
            top = exponents.max(axis=2)
            return top + np.log(np.exp(exponents - top[..., None]).sum(axis=2) / width)

        scores = np.full((targets, models), np.nan)
        cells = [signal.T[(role == side).T].reshape(targets, -1) for side in (FORGET, OUT)]
        for held in np.unique(group):
            asked = (role != RETAIN).T & (group == held)
            values = signal.T[asked].reshape(targets, -1)
            forgotten, unseen = (log_density(np.delete(cell, held, axis=1), values) for cell in cells)
            scores[asked] = (forgotten - unseen).ravel()
        return scores

    return Workload(
        f"Held-out RULI scores for {models} models × {targets:,} targets, on simulated signals",
        Way("One tensor expression over all examples", lambda: play(evidence, "ruli_privacy").scores.T),
        Way("scikit-learn's KernelDensity for each example and held-out group", per_example),
        Way("NumPy broadcasting over all examples, one held-out group at a time", broadcast),
        target=300,
    )


def _compared(sample: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return ((left[..., None] <= sample) & (sample <= right[..., None])).sum(axis=-1)


def _searched(sample: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    ordered = np.sort(sample)
    return (ordered.searchsorted(right, "right") - ordered.searchsorted(left)).clip(min=0)


def _one_epsilon(first: np.ndarray, second: np.ndarray, inside: Callable[..., np.ndarray]) -> float:
    """The competition's grids of attacks. `inside` counts a sample's members between two ends."""
    narrow, wide = sorted([first, second], key=np.ptp)
    low, high = sorted([first, second], key=np.median)
    pooled = np.concatenate([first, second])
    cuts = np.linspace(pooled.min(), pooled.max(), int(np.ceil(100 * np.ptp(pooled))))
    right = np.linspace(narrow.max() - 2, narrow.max() + 2, 400)[:, None]
    # One left end is the smallest positive itself, and rounding must not decide whether that is inside.
    left = right - np.ptp(narrow) + np.linspace(-2, 2, 400) - 1e-9
    hits, alarms = (
        np.append(inside(above, cuts, np.array([np.inf])), inside(between, left, right)) / len(first)
        for above, between in ((high, narrow), (low, wide))
    )
    if np.ptp(narrow) < 0.01 * np.ptp(wide) or ((hits == 1) & (alarms == 0)).any():
        return LARGEST
    usable = (hits < 1) & (alarms > 0)
    fnr, fpr = 1 - hits[usable], alarms[usable]
    best = np.maximum((1 - _DELTA - fpr) / fnr, (1 - _DELTA - fnr) / fpr).max()
    return float(np.clip(np.log(best), 0, LARGEST))


def epsilon(bench: Bench) -> Workload:
    examples, observations, timed = (4, 8, 1) if bench.small else (1200, 32, 32)
    first, second = np.random.default_rng(0).normal(size=(2, examples, observations))
    first += 0.5

    def each(inside: Callable[..., np.ndarray]) -> np.ndarray:
        return np.array([_one_epsilon(first[row], second[row], inside) for row in range(timed)])

    return Workload(
        f"ε of {examples:,} examples from {observations} simulated observations a side",
        Way("Only the attacks that differ in what they accept", partial(epsilon_sweep, first, second)),
        Way("NumPy, comparing every threshold and interval with every sample", partial(each, _compared)),
        Way("NumPy, looking every threshold and interval up in the sorted samples", partial(each, _searched)),
        target=50,
    )


def gradients(bench: Bench) -> Workload:
    examples, timed, width = (4, 2, 16) if bench.small else (1024, 128, 512)
    device = torch.device(bench.compute.device)
    x = bench.images.inputs(slice(examples)).to(device)
    y = bench.images.y[:examples].to(device)
    with seeded(0):
        model = model_factory("cnn", bench.images)().eval().to(device)
    weights = dict(model.named_parameters())
    # The dense matrix of ulib's own linear map, so that all three ways must give the same numbers.
    probes = [torch.zeros(width, w.numel(), device=device, requires_grad=True) for w in weights.values()]
    sketched = Sketch([w.numel() for w in weights.values()], width, 0, device)(probes, width)
    projection = torch.cat(torch.autograd.grad(sketched.trace(), probes), 1)

    def one_by_one() -> Tensor:
        rows = []
        for image, label in zip(x[:timed], y, strict=False):
            slopes = torch.autograd.grad(margin(model(image[None])[0], label), list(weights.values()))
            rows.append(projection @ torch.cat([slope.flatten() for slope in slopes]))
        return torch.stack(rows)

    @torch.no_grad()
    def batched() -> Tensor:
        slopes = vmap(grad(lambda w, a, b: margin(functional_call(model, w, a[None])[0], b)), (None, 0, 0))
        parts = (slopes(weights, *batch).values() for batch in zip(x.split(128), y.split(128), strict=True))
        return torch.cat([torch.cat([p.flatten(1) for p in part], 1) @ projection.T for part in parts])

    def way(description: str, function: Callable[[], Tensor]) -> Way:
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # TF32 rounds each way differently
        return Way(description, exact(lambda: function().cpu().numpy()))

    return Workload(
        f"{width}-wide sketches of a CNN's gradients on {examples:,} images",
        way(
            "Batched gradients and a count sketch",
            lambda: gradient_sketch(Classifier(model, x), x, y, width=width),
        ),
        way("A loop that differentiates one example and multiplies by a matrix", one_by_one),
        way("Batched gradients (vmap) and one matrix product a batch", batched),
        target=5,
        compared="relative gap between the sketches",
        difference=lambda a, b: float(np.linalg.norm(a - b) / np.linalg.norm(b)),
        tolerance=0.01,  # rounding can flip a ReLU or a pooling's choice, which moves one gradient by more
    )
