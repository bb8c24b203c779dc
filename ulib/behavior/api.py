"""`coverage` and `select_tests`: from a model and tensors to an answer."""

import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ulib.behavior import pictures
from ulib.behavior.change import estimate_change
from ulib.behavior.classifier import Checkpoint, Classifier, as_inputs, as_labels
from ulib.behavior.geometry import embed, signal_shares
from ulib.behavior.selection import check_budget, choose_tests
from ulib.behavior.signals import ANCHORS, LEARNING, pick_anchors, read_signals
from ulib.behavior.space import Space
from ulib.behavior.subspaces import NOISE
from ulib.behavior.summary import SHARES, Summary, proportion, radius_curve
from ulib.errors import UlibError, unknown
from ulib.report import Estimate, Picture, Report

SignalWeights = Mapping[str, float] | Iterable[str]
_FEWEST = 10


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
    anchors: int = ANCHORS,
    show_examples: bool = True,
    seed: int = 0,
) -> Report:
    """How much of a classifier's behavior a suite of tests reaches, with a map of what it misses.

    The model is left unchanged, and runs on the device where it is.

    Args:
        model: A PyTorch classifier that returns logits or probabilities.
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
        anchors: How many reference inputs to measure interference with. Each costs a pass over all inputs.
        show_examples: Whether the report shows single images, beside each subspace's mean.
    """
    started = time.perf_counter()
    reference, tests = _checked(reference=reference, tests=tests)
    size = len(reference)
    if before is not None and checkpoints:
        raise UlibError(
            "Two models are compared by their final weights: give checkpoints or before, not both."
        )
    if isinstance(subspace_weights, str) and subspace_weights not in ("size", "errors"):
        raise unknown("subspace weights", subspace_weights, ["size", "errors"])
    final = Classifier(model, reference)
    logits = final.over(final, reference).numpy()
    wrong = None if labels is None else as_labels(labels, size, final.classes).numpy() != logits.argmax(1)
    by_errors = isinstance(subspace_weights, str) and subspace_weights == "errors"
    if by_errors and wrong is None:
        raise UlibError("subspace_weights='errors' needs the labels of the reference inputs.")
    shares = _usable(signals, reference, bool(checkpoints))
    read = partial(read_signals, names=shares, anchors=_anchors(reference, anchors, seed), seed=seed)

    def survey(subject: nn.Module) -> tuple[Space, Tensor]:
        found = read(subject, _joined(reference, tests), checkpoints=checkpoints)
        points = _beside(model, embed(found, slice(size), weights=shares, similarity=similarity))
        return Space(points[:size], share=share, clustering=clustering, seed=seed), points[size:]

    space, suite = survey(model)
    covered = space.covered(suite)
    gaps, earlier = ~covered, None
    if before is not None:
        earlier, old_suite = survey(before)
        gaps = gaps & earlier.covered(old_suite)

    weights: Any = None if isinstance(subspace_weights, str) else subspace_weights
    if by_errors:
        weights = space.tally(space.subspace[wrong])
    curve = radius_curve(space, suite, sorted({*SHARES, share}), seed)
    estimates = {name: Estimate(value) for name, value in space.score(suite, weights=weights).items()}
    estimates["point_coverage"] = proportion(covered)
    estimates["subspaces"] = Estimate(len(space.sizes))
    estimates["noise_share"] = proportion(space.subspace == NOISE)
    if earlier is not None:
        estimates |= {"gap_share": proportion(gaps), "never_covered": proportion(~covered & ~gaps)}
    if wrong is not None:
        estimates["error_rate"] = proportion(wrong)
    for point in curve.itertuples(index=False):
        estimates[f"point_coverage@{100 * point.share:g}%"] = Estimate(*point[2:5])

    summary = Summary(space, reference, logits, wrong)
    details = {"Subspaces": summary.subspaces(suite, earlier), "Gaps": summary.gaps(gaps)}
    meaning = (
        "that no test reaches" if earlier is None else "that a test reached before the change, and none now"
    )
    return Report(
        title="Behavior-space coverage",
        table=pd.DataFrame([estimate.row(name) for name, estimate in estimates.items()]),
        reasons=_findings(space, suite, estimates),
        notes=_limits(summary, clustering, bool(checkpoints)),
        details={title: table for title, table in details.items() if len(table)},
        pictures=[
            Picture(
                "A flat view of the space, coloured by subspace. Crosses are tests, and rings "
                f"are gaps: inputs {meaning}. Neighbours behave alike; longer distances mean little.",
                pictures.Map(space, suite, gaps, seed).draw,
            ),
            Picture(
                "Point coverage at each radius, with its 95% interval. A suite below the dashed line "
                "does worse than a random sample of its size.",
                partial(pictures.draw_curve, curve),
            ),
            *_gallery(space, reference, show_examples),
        ],
        parameters={
            "signals": shares,
            "checkpoints": len(checkpoints),
            "anchors": anchors,
            "similarity": similarity,
            "share": share,
            "radius": space.radius,
            "clustering": space.clustering,
            "subspace_weights": subspace_weights,
            "seed": seed,
        },
        provenance={
            "data": {"reference": _record(reference), "tests": _record(tests)},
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
    signals: SignalWeights = LEARNING,
    share: float = 0.01,
    clustering: str = "auto",
    landmarks: float = 0.05,
    tolerance: float = 0.5,
    anchors: int = ANCHORS,
    seed: int = 0,
) -> np.ndarray:
    """Indices of the `budget` candidates that best restore a suite's coverage after a change, best first.

    No label is needed, the models are left unchanged, and their architectures may differ. The new geometry is
    estimated from landmarks, and recomputed in full if the estimate fails its own check.

    Args:
        reference: Inputs like those that the model will meet.
        tests: The inputs of the present suite, which may be empty.
        candidates: The inputs to choose from.
        signals: As for `coverage`, as are `share`, `clustering` and `anchors`.
        landmarks: The share of the reference at which the new model is read first. 1 reads it everywhere.
        tolerance: The largest error to accept in the estimate, relative to the size of the change.
    """
    groups = _checked(reference=reference, tests=tests, candidates=candidates)
    inputs, sizes = _joined(*groups), [len(group) for group in groups]
    check_budget(budget, sizes[2])
    shares = _usable(signals, inputs, checkpoints=False)
    read = partial(read_signals, names=shares, anchors=_anchors(groups[0], anchors, seed), seed=seed)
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
    """The groups of inputs as tensors, the reference first."""
    reference, *_ = tensors = [as_inputs(inputs, name) for name, inputs in groups.items()]
    if len(reference) < _FEWEST:
        raise UlibError(
            f"reference has {len(reference)} inputs. Give at least {_FEWEST}, and 1,000 or more if you can."
        )
    for name, tensor in zip(groups, tensors, strict=True):
        if len(tensor) and tensor.shape[1:] != reference.shape[1:]:
            raise UlibError(
                f"Each input of reference has shape {tuple(reference.shape[1:])}, and each of {name} "
                f"{tuple(tensor.shape[1:])}. Prepare them in the same way."
            )
    return tensors


def _joined(*groups: Tensor) -> Tensor:
    return torch.cat([group.to(groups[0].device) for group in groups if len(group)])


def _usable(signals: SignalWeights, inputs: Tensor, checkpoints: bool) -> dict[str, float]:
    lacking = {"loss": not checkpoints, "jacobian": not inputs.is_floating_point()}
    shares = {name: share for name, share in signal_shares(signals).items() if not lacking.get(name)}
    if not shares:
        raise UlibError(
            "The loss signal needs checkpoints, and the jacobian floating-point inputs. Add another."
        )
    return signal_shares(shares)


def _anchors(reference: Tensor, count: int, seed: int) -> Tensor:
    if count < 2:
        raise UlibError(
            f"anchors must be at least 2, not {count}. To skip interference, leave it out of signals."
        )
    return pick_anchors(reference, count, seed=seed)


def _beside(model: nn.Module, points: Tensor) -> Tensor:
    device = next(model.parameters()).device
    return points.to(device) if device.type == "cuda" else points


def _record(inputs: Tensor) -> dict[str, Any]:
    digest = hashlib.sha256()
    for block in inputs.split(1024) if len(inputs) else ():
        digest.update(block.cpu().contiguous().view(torch.uint8).numpy().tobytes())
    return {"sha256": digest.hexdigest(), "rows": len(inputs)}


def _gallery(space: Space, reference: Tensor, show_examples: bool) -> list[Picture]:
    if not (pictures.are_images(reference) and len(space.sizes)):
        return []
    below = ", above its most typical members" if show_examples else ""
    strips = pictures.gallery(space, reference, show_examples)
    return [
        Picture(
            f"The mean image of each of the largest subspaces{below}.", partial(pictures.draw_gallery, strips)
        )
    ]


def _findings(space: Space, suite: Tensor, estimates: dict[str, Estimate]) -> list[str]:
    counts = space.tally(space.assign(suite))
    findings = [f"The {len(suite):,} tests reach {estimates['point_coverage']:.1%} of the reference inputs."]
    if space.radius < 1e-3:
        findings.append("That means little: most inputs give identical signals. Is the model trained?")
    if len(counts):
        untested = [f"S{number}" for number in np.flatnonzero(counts == 0)]
        listed = ", ".join(untested[:12]) + (", ..." if len(untested) > 12 else "")
        findings.append(
            f"Subspaces with a test: {np.sum(counts > 0)} of {len(counts)}."
            + (f" Untested: {listed}." if untested else "")
        )
    if "gap_share" in estimates:
        findings.append(f"{estimates['gap_share']:.1%} of the reference lost its cover in the change.")
    return findings


def _limits(summary: Summary, clustering: str, checkpoints: bool) -> list[str]:
    space, classes = summary.space, np.unique(summary.logits.argmax(1))
    blank = int((torch.linalg.vector_norm(space.points, dim=1) < 1e-3).sum())
    limits = {
        "Coverage says where the tests are, not that the model is right there. Compare only suites of "
        "one size, on one reference and seed.": True,
        "Intervals reflect the sample of reference inputs, given this space.": True,
        "Without checkpoints there is no loss trajectory, and only the final model is read.": not checkpoints,
        "The inputs are integers, so there is no Jacobian.": not summary.inputs.is_floating_point(),
        "The model predicts one class for every input. Does it return logits?": len(classes) == 1,
        "HDBSCAN left most inputs as noise, so K-means made the subspaces.": clustering == "auto"
        and space.clustering == "kmeans",
        "HDBSCAN found no subspace. Try clustering='kmeans'.": not len(space.sizes),
        f"{blank} reference inputs give no signal, and count as one point.": blank > 0,
    }
    return [limit for limit, applies in limits.items() if applies]
