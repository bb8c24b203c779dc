"""`coverage` and `select_tests`: from a model and tensors to an answer."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ulib.behavior.change import estimate_change
from ulib.behavior.classifier import Checkpoint, Classifier, checked_inputs, checked_labels
from ulib.behavior.geometry import SignalWeights, embed, signal_shares
from ulib.behavior.report import Survey
from ulib.behavior.selection import check_budget, choose_tests, seek_faults
from ulib.behavior.signals import ANCHORS, LEARNING, can_read, pick_anchors, read_signals
from ulib.behavior.space import Space
from ulib.data.dataset import content_hash
from ulib.errors import UlibError, unknown
from ulib.report import Report, subject_of

_FEWEST, _GOALS = 10, ("coverage", "faults")


def coverage(
    model: nn.Module,
    reference: Any,
    tests: Any,
    *,
    checkpoints: Sequence[Checkpoint] = (),
    labels: Any = None,
    before: nn.Module | None = None,
    signals: SignalWeights = LEARNING,
    similarity: str = "cosine",
    share: float = 0.01,
    clustering: str = "auto",
    subspace_weights: str | Sequence[float] = "size",
    anchors: Any = ANCHORS,
    show_examples: bool = True,
    seed: int = 0,
) -> Report:
    """How much of a classifier's behavior a suite of tests reaches, with a map of what it misses.

    Args:
        model: A PyTorch classifier that returns logits or probabilities. It is left unchanged.
        reference: Inputs like those that the model will meet. They define the space.
        tests: The inputs of the suite.
        checkpoints: Earlier states of the model, oldest first, as modules or state dicts.
        labels: The classes of `reference`. They give error rates, and never shape the space.
        before: The model before a change. A gap is then an input that was covered and no longer is.
        signals: Which of `loss`, `gradient`, `jacobian` and `interference` to use, or a weight for each.
        similarity: `cosine`, `rank` or `euclidean`.
        share: The radius is the median distance within which an input has this share of the reference.
        clustering: `hdbscan`, `kmeans`, or `auto`: HDBSCAN unless it leaves most inputs as noise.
        subspace_weights: For `weighted_subspace_coverage`: `size`, `errors`, or a number for each subspace.
        anchors: How many reference inputs to measure interference with, or the inputs themselves.
        show_examples: Whether the report shows single images, beside each subspace's mean.

    Example:
        Inputs come in three kinds, and the suite holds only the first.

        >>> import torch, ulib
        >>> _ = torch.manual_seed(0)
        >>> model = torch.nn.Linear(3, 3)
        >>> reference = 20 * torch.eye(3).repeat_interleave(30, 0) + torch.randn(90, 3)
        >>> report = ulib.coverage(model, reference, tests=reference[:10], share=0.2)
        >>> sorted(report.details["Subspaces"]["tests"])
        [0, 0, 10]
    """
    started = time.perf_counter()
    reference, tests = _checked(reference=reference, tests=tests)
    size = len(reference)
    if before is not None and checkpoints:
        raise UlibError("Two models are compared at their final weights: give checkpoints or before.")
    weighting = subspace_weights if isinstance(subspace_weights, str) else None
    if weighting not in ("size", "errors", None):
        raise unknown("subspace weights", str(weighting), ["size", "errors"])
    if weighting == "errors" and labels is None:
        raise UlibError("subspace_weights='errors' needs the labels of the reference inputs.")
    final = Classifier(model, reference)
    logits = final.over(final, reference).numpy()
    truth = None if labels is None else checked_labels(labels, size, final.classes).numpy()
    wrong = None if truth is None else truth != logits.argmax(1)
    shares = _usable(signals, reference, checkpoints)
    anchors = pick_anchors(reference, anchors, seed)
    read = partial(read_signals, checkpoints=checkpoints, names=shares, anchors=anchors, seed=seed)

    def lay_out(subject: nn.Module) -> tuple[Space, Tensor]:
        found = read(subject, torch.cat([reference, tests]))
        points = _beside(model, embed(found, slice(size), weights=shares, similarity=similarity))
        return Space(points[:size], share=share, clustering=clustering, seed=seed), points[size:]

    space, suite = lay_out(model)
    survey = Survey(space, suite, None if before is None else lay_out(before), reference, logits, wrong, seed)
    weights = space.tally(space.subspace[wrong]) if weighting == "errors" else subspace_weights
    return survey.report(
        None if weighting == "size" else weights,
        show_examples,
        subject=subject_of(model),
        fell_back=clustering == "auto" and space.clustering == "kmeans",
        parameters={
            "signals": shares,
            "checkpoints": len(checkpoints),
            "anchors": len(anchors),
            "similarity": similarity,
            "share": share,
            "radius": space.radius,
            "clustering": space.clustering,
            "subspace_weights": subspace_weights,
            "seed": seed,
        },
        provenance={
            "data": {
                name: {"sha256": content_hash(inputs), "rows": len(inputs)}
                for name, inputs in [("reference", reference), ("tests", tests)]
            },
            "device": str(final.device),
            "seconds": round(time.perf_counter() - started, 2),
        },
    )


def select_tests(
    old_model: nn.Module,
    new_model: nn.Module,
    reference: Any,
    tests: Any,
    candidates: Any,
    *,
    budget: int,
    goal: str = "coverage",
    signals: SignalWeights = LEARNING,
    share: float = 0.01,
    clustering: str = "auto",
    landmarks: float = 0.05,
    tolerance: float = 0.5,
    anchors: Any = ANCHORS,
    width: int = 512,
    seed: int = 0,
) -> np.ndarray:
    """Indices of the `budget` candidates to add to a suite after a change, best first.

    No label is needed, the models are left unchanged, and their architectures may differ.

    Args:
        reference: Inputs like those that the model will meet.
        tests: The inputs of the present suite, which may be empty.
        candidates: The inputs to choose from.
        goal: `coverage` restores the suite's coverage, in a geometry that is estimated from landmarks, or
            recomputed if the estimate fails its own check. `faults` looks for regressions: it takes inputs
            whose answer changed, the likeliest new kind of failure first, and then the least confident.
        signals: As for `coverage`, as are `share`, `clustering` and `anchors`.
        landmarks: The share of the reference at which the new model is read first. 1 reads it everywhere.
        tolerance: The largest error to accept in the estimate, relative to the size of the change.
        width: Of the gradient and Jacobian sketches.

    Example:
        Inputs come in three kinds of 30. The suite holds only the first, so it gains the other two.

        >>> import torch, ulib
        >>> _ = torch.manual_seed(0)
        >>> old, new = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)
        >>> x = 20 * torch.eye(3).repeat_interleave(30, 0) + torch.randn(90, 3)
        >>> chosen = ulib.select_tests(old, new, reference=x, tests=x[:10], candidates=x, budget=2)
        >>> sorted((chosen // 30).tolist())
        [1, 2]
        >>> suspects = x[ulib.select_tests(old, new, x, x[:10], x, budget=2, goal="faults")]
        >>> (old(suspects).argmax(1) != new(suspects).argmax(1)).tolist()
        [True, True]
    """
    if goal not in _GOALS:
        raise unknown("goal", goal, _GOALS)
    groups = _checked(reference=reference, tests=tests, candidates=candidates)
    inputs = torch.cat(groups)
    sizes = [len(group) for group in groups]
    check_budget(budget, sizes[2])
    shares = _usable(signals, inputs)
    anchors = pick_anchors(groups[0], anchors, seed)
    read = partial(read_signals, names=shares, anchors=anchors, width=width, seed=seed)
    if not budget:
        return np.zeros(0, int)
    if goal == "faults":
        inputs = torch.cat([groups[2], groups[1]])
        was, now = (read(model, inputs, names=["logits"])["logits"] for model in (old_model, new_model))
        return seek_faults(
            was, now, lambda rows: embed(read(new_model, inputs[rows]), weights=shares), sizes[2], budget
        )
    change = estimate_change(
        read(old_model, inputs),
        lambda rows: read(new_model, inputs[rows]),
        sizes[0],
        landmarks=landmarks,
        tolerance=tolerance,
        weights=shares,
        seed=seed,
    )
    old, new = (_beside(new_model, points).split(sizes) for points in (change.before, change.after))
    space = Space(new[0], share=share, clustering=clustering, seed=seed)
    gaps = Space(old[0], share=share, seed=seed).covered(old[1]) & ~space.covered(new[1])
    return choose_tests(space, new[1], new[2], budget=budget, gaps=gaps)


def _checked(**groups: Any) -> list[Tensor]:
    """The groups of inputs as tensors on one device, the reference first."""
    reference, *_ = tensors = [checked_inputs(inputs, name) for name, inputs in groups.items()]
    if len(reference) < _FEWEST:
        raise UlibError(f"reference has {len(reference)} inputs. Give at least {_FEWEST}, and ideally 1,000.")
    for name, tensor in zip(groups, tensors, strict=True):
        if len(tensor) and tensor.shape[1:] != reference.shape[1:]:
            raise UlibError(
                f"Each input of reference has shape {tuple(reference.shape[1:])}, and each of {name} "
                f"{tuple(tensor.shape[1:])}. Prepare them in the same way."
            )
    return [tensor.to(reference.device) if len(tensor) else reference[:0] for tensor in tensors]


def _usable(
    signals: SignalWeights, inputs: Tensor, checkpoints: Sequence[Checkpoint] = ()
) -> dict[str, float]:
    shares = {
        name: share for name, share in signal_shares(signals).items() if can_read(name, inputs, checkpoints)
    }
    if not shares:
        raise UlibError("The loss signal needs checkpoints, and the jacobian float inputs. Add another.")
    return signal_shares(shares)


def _beside(model: nn.Module, points: Tensor) -> Tensor:
    device = next(model.parameters()).device
    return points.to(device) if device.type == "cuda" else points
