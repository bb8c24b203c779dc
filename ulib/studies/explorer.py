"""The figure that a reader can play with: one attack on the edition's evidence, at any threshold."""

from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from ulib.files import write_atomically
from ulib.report.display import GREY, INK, RED, label, styled, svg
from ulib.studies import edition, overview

_PREFIX = "cifar10_"  # of the files that the chapter on benchmarks publishes
_FIRST_METHOD, _FIRST_THRESHOLD = "finetune", 90
_SCRIPT = "plotly.min.js"


class Group(NamedTuple):
    """Examples by their row in the dataset, and the attacker's belief in percent that each was trained on."""

    rows: list[int]
    beliefs: list[float]


def groups(file: Path) -> dict[str, Group]:
    """The deleted and the unseen examples of the file's first model, as U-LiRA judges them."""
    from ulib.membership import Evidence, play  # this loads PyTorch, which nothing else in a build needs

    decisions = play(Evidence.load(file), "lira_online")
    beliefs = (100 * expit(decisions.scores[0])).round(1)
    deleted = decisions.truth[0]
    unseen = ~deleted & np.isfinite(beliefs)
    return {
        name: Group(decisions.example_id[chosen].tolist(), beliefs[chosen].tolist())
        for name, chosen in {"deleted": deleted, "unseen": unseen}.items()
    }


def page() -> str:
    stored = sorted((edition.folder() / "evidence").glob(f"{_PREFIX}*.npz"))
    methods = {label(file.stem.removeprefix(_PREFIX)): groups(file) for file in stored}
    if not methods:
        return "The edition has no evidence to draw here.\n"
    first = label(_FIRST_METHOD) if label(_FIRST_METHOD) in methods else next(iter(methods))
    return overview.from_template(
        "explorer.html",
        methods={
            name: {side: group._asdict() for side, group in sides.items()} for name, sides in methods.items()
        },
        first=first,
        threshold=_FIRST_THRESHOLD,
        still=svg(_still(first, methods[first])),
        colors={"accused": RED, "others": GREY},
        script=_SCRIPT,
    )


def add_script(site: Path) -> None:
    """Plotly's own copy of its script, so that the page needs no network."""
    write_atomically(site / _SCRIPT, files("plotly").joinpath("package_data", _SCRIPT).read_bytes())


@styled()
def _still(method: str, sides: dict[str, Group]) -> Figure:
    figure = Figure(figsize=(6, 3), layout="constrained")
    ax = figure.subplots()
    accused = {}
    for height, side in enumerate(["unseen", "deleted"]):
        beliefs = np.array(sides[side].beliefs)
        is_accused = beliefs >= _FIRST_THRESHOLD
        accused[side] = f"{is_accused.sum()} of {len(beliefs)}"
        heights = height + np.random.default_rng(0).uniform(-0.35, 0.35, len(beliefs))
        ax.scatter(beliefs, heights, s=9, c=np.where(is_accused, RED, GREY))
    ax.axvline(_FIRST_THRESHOLD, color=INK, linestyle="--", linewidth=0.8)
    ax.set_yticks([0, 1], ["Never seen", "Deleted"])
    ax.set_xlabel("The attacker's belief that the image was trained on (%)")
    ax.set_title(f"{method}: {accused['deleted']} are exposed, and {accused['unseen']} wrongly accused")
    return figure
