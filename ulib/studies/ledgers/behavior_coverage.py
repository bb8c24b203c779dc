"""The cost, the claims and the table of results of the chapter on behavior space.

Every measurement here has one row for each run. A table has a column for each thing that is compared.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from ulib.behavior import Space
from ulib.data import Dataset
from ulib.fleet import Fleet, Shadow
from ulib.report import Claim, Claims, Estimate, Report, Work, judge, label, mean_interval

_ALPHA = 0.01  # so that the five hypotheses together have at most a 5% chance of a wrong status
_OWN_ALPHA = 0.05
_TIMED_INPUTS = 128
_ANSWERS = {"reproduced": "Met", "not_reproduced": "Failed", "inconclusive": "Undecided"}


class Condition(NamedTuple):
    """One part of a rule, in words. It is met if the whole interval of `margin` is above 0."""

    sentence: str
    margin: Estimate


class Ruling(NamedTuple):
    """A claim, and Markdown that gives its status beside each condition of its rule."""

    claim: Claim
    text: str


def work(fleet: Fleet, read: Callable[[Tensor], object], x: Tensor, *, runs: int, changes: int) -> list[Work]:
    """The work ahead, from a short trial of each step. `read` computes the signals of some of `x`."""
    read(x[:2])  # the first call is slow
    overhead = _seconds(lambda: read(x[:2]))
    sample = _seconds(lambda: read(x[:_TIMED_INPUTS]))
    reading = overhead + max(0, sample - overhead) * len(x) / _TIMED_INPUTS
    reference, tests = x.flatten(1).chunk(2)
    clustering = _seconds(lambda: Space(reference, clustering="kmeans").score(tests))
    training = fleet.estimate_seconds(Shadow(0, np.arange(len(fleet.data))))
    return [
        Work("Models to train from scratch", 4 * runs, training),
        Work("Passes over the images to compute their signals", runs * (6 * changes + 16), reading),
        Work("Maps to cluster or to choose tests on", runs * (5 * changes + 3), clustering),
    ]


def _seconds(step: Callable[[], object]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def clearly(leads: pd.Series) -> str:
    """Whether `leads` are "clearly" or "not clearly" above 0, by the standard of the hypotheses."""
    return "clearly" if judge(mean_interval(leads, _ALPHA)) == "reproduced" else "not clearly"


def count(mean: float) -> str:
    """A mean count, with a decimal only where it is small."""
    return f"{mean:.0f}" if mean >= 10 else f"{mean:.1f}"


def _above(words: str, values: pd.Series, spec: str, limit: float = 0, alpha: float = _ALPHA) -> Condition:
    """The condition that `values` exceed `limit`. In `words`, {} stands for their mean and its interval."""
    measured = words.format(format(mean_interval(values, alpha), spec))
    needed = f"{limit:.0%}" if spec.endswith("%") else f"{limit:g}"
    return Condition(f"{measured}, where the rule needs over {needed}", mean_interval(values - limit, alpha))


def _rule(
    name: str,
    section: str,
    statement: str,
    rule: str,
    conditions: Sequence[Condition],
    *,
    title: str = "",
    alpha: float = _ALPHA,
    **fields: Any,
) -> Ruling:
    brackets = f"Brackets hold {1 - alpha:.0%} intervals"
    ours = ". ".join([*(one.sentence for one in conditions), brackets])
    margins = {one.sentence: one.margin for one in conditions}
    claims = Claims("behavior", "Cho (2026), section")
    claim = claims.add(name, section, statement, rule, margins, ours=ours, **fields)
    lines = [f"- *{_ANSWERS[judge(one.margin)]}.* {one.sentence}." for one in conditions]
    return Ruling(
        claim, "\n".join([f"**{title or name.upper()} is {claim.outcome}.** {brackets}.", "", *lines])
    )


def h1(correlation: pd.DataFrame) -> Ruling:
    """`correlation` is that of each map with held-out interference."""
    leads = {rival: correlation["our map"] - correlation[rival] for rival in correlation.columns[1:]}
    return _rule(
        "h1",
        "4.1",
        "A map made from learning signals reflects how a model behaves.",
        "Within a class, the map predicts which images another model learns together, and does so better "
        "than maps made from pixels, from activations and from an untrained network.",
        [
            _above(f"Our map's correlation minus that of the map from {rival} is {{}}", lead, "+.2f")
            for rival, lead in leads.items()
        ],
        figure="geometry",
        marks=["exploratory"],
        fairness="A higher correlation than all three rivals' would have counted. The measure favours our "
        "map, because it is itself a learning signal, and we chose the map's signals by it.",
    )


def h2(cohesion: pd.DataFrame) -> Ruling:
    rivals = {
        "shuffled within classes": "the subspaces after a shuffle within classes",
        "clusters of activations": "clusters of activations",
    }
    conditions = []
    for rival, words in rivals.items():
        lead = cohesion["subspaces"] - cohesion[rival]
        conditions.append(_above(f"The subspaces' cohesion minus that of {words} is {{}}", lead, "+.3f"))
    return _rule(
        "h2",
        "4.1",
        "The clusters on the map, called subspaces, gather inputs that behave alike.",
        "Measured on another model, the subspaces are tighter than after a shuffle within each predicted "
        "class, and tighter than as many clusters of activations.",
        conditions,
        figure="cohesion",
        fairness="More cohesion than both rivals would have counted, and all three are scored on the same "
        "inputs by a measure that none was built from.",
    )


def a1(kept: pd.DataFrame) -> Ruling:
    """`kept` is the share of the original map's neighbours that each other model's map keeps."""
    lead = 100 * (kept["reseeded"] - kept["other architecture"])
    words = "The share of neighbours kept by a new seed, minus that kept by a new architecture, is {} points"
    return _rule(
        "a1",
        "4",
        "The map depends on the model's architecture.",
        "More of an image's neighbours on the map survive a new seed than a new architecture.",
        [_above(words, lead, "+.1f")],
        figure="stability",
        fairness="Any lead for the new seed would have counted, and both models learn from the same "
        "examples.",
    )


def h3(correlation: pd.DataFrame, tau: pd.Series) -> Ruling:
    """`correlation` is that of each measure of coverage with the kinds of error that a suite exposes."""
    ours = correlation["coverage of the map"]
    conditions = [_above("The correlation of coverage with the kinds of error found is {}", ours, ".2f")]
    for rival in ("neuron coverage", "surprise coverage"):
        lead = ours - correlation[rival]
        conditions.append(_above(f"That correlation minus the one for {rival} is {{}}", lead, "+.3f"))
    conditions.append(_above("Neighbouring radii rank the suites alike with a τ of {}", tau, ".3f", 0.7))
    return _rule(
        "h3",
        "4.2",
        "Coverage of the map measures how well a test suite exercises a model.",
        "Coverage predicts how many kinds of error a suite finds, and does so better than neuron coverage "
        "and surprise coverage. Neighbouring radii rank the suites alike (Kendall's τ above 0.7).",
        conditions,
        figure="coverage",
        marks=["exploratory"],
        fairness="Any positive correlation above both rivals', with radii that agree, would have counted, "
        "and all measures score the same suites.",
    )


def h4(error: pd.DataFrame, landmarks: float) -> Ruling:
    """`error` is the estimate's, as a share of the old map's, after each change within the architecture."""
    conditions = [
        Condition(
            f"For the {change} model, the estimate leaves {mean_interval(left, _ALPHA):.1%} of the old map's "
            "error, where the rule needs under 100%",
            mean_interval(1 - left, _ALPHA),
        )
        for change, left in error.items()
    ]
    return _rule(
        "h4",
        "4.3",
        "A similar model's map can be partly estimated from the old map and a few inputs.",
        f"With {landmarks:.0%} of the inputs as landmarks, and with true labels, the estimate errs less than "
        "the old map after each change that keeps the architecture.",
        conditions,
        figure="landmarks",
        marks=["exploratory"],
        fairness="Any gain over the old map would have counted, and both are compared with the exact map on "
        "the same pairs of inputs.",
    )


def h5(gap_f1: pd.DataFrame, recovered: pd.Series, gain: pd.DataFrame, kinds: pd.DataFrame) -> Ruling:
    """`gain` and `kinds` are the coverage gained and the kinds of regression found, by selector."""
    estimated = kinds["covering, estimated map"]
    return _rule(
        "h5",
        "4.3",
        "After a change, the estimated map finds the gaps in a suite and selects tests that fill them.",
        "The estimated map locates gaps better than a random guess. Its tests gain 80% of the coverage that "
        "the exact map's tests gain. They find more kinds of regression than random tests, and than tests "
        "from the old map.",
        [
            _above(
                "The estimated map's tests gain {} of the exact map's added coverage", recovered, ".0%", 0.8
            ),
            _above(
                "Its F1 score for locating gaps, minus that of a random guess, is {}",
                gap_f1["estimated map"] - gap_f1["random guess"],
                "+.2f",
            ),
            _above(
                "The kinds of regression that it finds, minus those that random tests find, are {}",
                estimated - kinds["random"],
                "+.1f",
            ),
            _above(
                "The same difference from the old map's tests is {}",
                estimated - kinds["covering, old map"],
                "+.1f",
            ),
        ],
        figure="selection",
        fairness="A good estimate could have reached 80%, which is our threshold. The exact map chooses from "
        f"the same candidates, and adds {100 * gain['covering, exact map'].mean():.0f} points of coverage "
        f"where random tests add {100 * gain['random'].mean():.0f}.",
    )


def faults(regressions: pd.DataFrame, kinds: pd.DataFrame) -> Ruling:
    """Our own claim. Both tables are by selector, and averaged over the changes and the budgets."""
    spread = regressions["spread disagreement"]
    target = 3 * regressions["random"]
    return _rule(
        "faults",
        "",
        "Tests spread over the inputs on which two models disagree find over three times as many regressions "
        "as random tests, and of varied kinds.",
        "It finds over three times as many regressions as random tests, and more kinds of regression than "
        "plain disagreement.",
        [
            _above(
                f"Averaged over the budgets, spread disagreement finds {spread.mean():.1f} regressions, and "
                f"three times the random count is {target.mean():.1f}. The difference is {{}}",
                spread - target,
                "+.1f",
                alpha=_OWN_ALPHA,
            ),
            _above(
                "The kinds of regression that it finds, minus those that plain disagreement finds, are {}",
                kinds["spread disagreement"] - kinds["plain disagreement"],
                "+.1f",
                alpha=_OWN_ALPHA,
            ),
        ],
        title="Our own claim",
        alpha=_OWN_ALPHA,
        source="This book, not Cho (2026)",
        figure="faults",
        marks=["exploratory"],
        fairness=f"Over {target.mean():.1f} regressions, of more kinds than plain disagreement finds, would "
        "have counted, and every selector had the same candidates and budgets.",
    )


def report(
    claims: Sequence[Claim],
    measured: Mapping[str, pd.DataFrame],
    at_largest_budget: pd.DataFrame,
    *,
    data: Dataset,
    budget: int,
    device: str,
) -> Report:
    """The chapter's results.

    Args:
        measured: By metric, the tables of the experiments.
        at_largest_budget: The mean `regressions` and `kinds`, with a row for each selector.
    """
    found = at_largest_budget["regressions"].map(count)
    kinds = at_largest_budget["kinds"].map(count)
    statuses = Counter(claim.status for claim in claims if claim.id.startswith("behavior_h"))
    accuracy = measured["accuracy"]["original"]
    summary = (
        f"We changed a small image classifier, with {accuracy.mean():.0%} accuracy on {label(data.name)}, in "
        f"several ways, and chose {budget} test images to find the answers that each change broke. Tests "
        f"that cover a map of the model's behavior find {found['covering, exact map']} broken answers, "
        f"against {found['random']} for random tests; of five published hypotheses about that map, our "
        f"{len(accuracy)} runs support {statuses['reproduced'] or 'none'}, contradict "
        f"{statuses['not_reproduced'] or 'none'} and leave {statuses['inconclusive'] or 'none'} open. In an "
        "exploratory comparison, simply testing where the old and the new model disagree finds "
        f"{found['plain disagreement']} broken answers, of {kinds['plain disagreement']} different kinds, "
        f"and our own selector, which aims for variety, finds {found['spread disagreement']}, of "
        f"{kinds['spread disagreement']} kinds."
    )
    rows = [
        mean_interval(values).row(metric, of=name)
        for metric, table in measured.items()
        for name, values in table.items()
    ]
    return Report(
        title=f"Behavior-space coverage on {data.name}",
        summary=summary,
        table=pd.DataFrame(rows),
        claims=list(claims),
        provenance={"data": data.provenance, "device": device},
    )
