"""The cost, the claim and the table of results of the chapter on testing a driving policy."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from ulib.data import Dataset
from ulib.fleet import Compute, Loader, Recipe, Scenario, drive, driving_policy
from ulib.report import Claim, Claims, Estimate, Report, Work, mean_interval, mean_table

_PROPOSED = "covering, estimated map"
_OLD_MAP = "covering, old map"
_FEWEST_CRASHES = 0.05  # as a share of the candidates
_TIMED_STATES = 2048

# Each completes "choose the tests ...", for a reader who has only the summary.
_IN_PLAIN_WORDS = {
    _PROPOSED: "in Cho's way",
    "covering, exact map": "from an exact version of that map",
    _OLD_MAP: "from the map as it was before the change",
    "covering, raw states": "to cover the cars' positions and speeds",
    "covering, activations": "to cover the network's hidden activations",
    "even grid": "evenly over the density of the traffic",
    "neuron coverage": "to exercise every neuron",
    "spread disagreement": "where the old and the new network disagree in varied ways",
    "plain disagreement": "where the old and the new network disagree",
    "least sure (DeepGini)": "where the network is least sure",
    "most surprising": "where the network's activations are most unusual",
}
_MEANING = {
    "reproduced": "which supports the proposal",
    "not_reproduced": "and it clearly loses to a simpler choice",
    "inconclusive": "which is too uncertain to confirm or refute the proposal",
    "not_testable": "but this experiment is too small to judge the proposal",
}


@dataclass(frozen=True, kw_only=True)
class Results:
    """What one run of the chapter measured. Each table has a column `run`.

    Attributes:
        rates: For each `change`, the original included, the `crash_rate` and the `new_crash_rate`.
        errors: For each `change`, the `landmark_error`.
        totals: For each `change` and `selector`, the `crashes`, `kinds` and `new_crashes` that it found.
        forecasts: For each way to `forecast` a crash, its `auc`.
    """

    budget: int
    rates: pd.DataFrame
    errors: pd.DataFrame
    totals: pd.DataFrame
    forecasts: pd.DataFrame

    def found(self, what: str) -> pd.DataFrame:
        """One column of `totals` as runs × selectors, averaged over the changes."""
        return self.totals.pivot_table(what, "run", "selector")

    def rate(self, what: str) -> float:
        """The mean of one column of `rates` over the changed policies."""
        return float(self.rates.loc[self.rates["change"] != "original", what].mean())


def _seconds_for(job: Callable[[], object]) -> float:
    job()  # the first call also imports
    start = time.process_time()
    job()
    return time.process_time() - start


def work(
    *,
    demonstrations: int,
    reference_size: int,
    pool_size: int,
    suite_size: int,
    runs: int,
    versions: int,
    seconds: int,
    opening: int,
    vehicles: int,
    width: int,
    epochs: int,
) -> list[Work]:
    """The work ahead, from the time of a few episodes and of one short training."""
    trial = Scenario.draw(4, density=[0.5, 0.6])
    alone = Compute.choose("cpu", workers=1)
    blanks = Dataset("blanks", torch.zeros(_TIMED_STATES, 25), torch.zeros(_TIMED_STATES).long())
    batches = Loader.over(blanks, np.arange(_TIMED_STATES))

    def simulate() -> None:  # a new policy each time, so that the cache has none of its episodes
        drive(driving_policy(), trial, seconds=seconds, vehicles=vehicles, compute=alone)

    episode = _seconds_for(simulate) / len(trial)
    state = _seconds_for(lambda: Recipe(epochs=1)(driving_policy(width), batches)) / _TIMED_STATES
    training = state * 2 * demonstrations * seconds * epochs  # mirroring doubles the states
    candidates = runs * (pool_size - suite_size)
    return [
        Work("The teacher's episodes for the policies to learn from", demonstrations * 4 // 3, episode),
        Work("Trainings of an original or a widened policy", 2 * runs, training),
        Work("The teacher's episodes in the suites and the candidates", runs * pool_size, episode),
        Work("Its first seconds in the reference scenarios", reference_size, episode * opening / seconds),
        Work("The policies' episodes in the candidates, at most", versions * candidates, episode),
    ]


def _why_untestable(leads: list[Estimate], crash_rate: float, kinds: pd.DataFrame) -> str:
    if crash_rate < _FEWEST_CRASHES:
        return f"only {crash_rate:.1%} of the candidates end in a crash"
    refuted = any(lead.high < 0 for lead in leads)
    reach = max((lead.high - lead.value for lead in leads if lead.low <= 0 <= lead.high), default=0)
    if not refuted and reach > kinds["random"].mean() / 2:
        return f"with {len(kinds)} runs, a difference is uncertain by as much as {reach:.1f} kinds"
    return ""


def claim(results: Results) -> Claim:
    """The proposal's hypothesis, judged by the kinds of crash that its selector finds."""
    kinds = results.found("kinds")
    mean = kinds.mean()
    leads = {rival: mean_interval(kinds[_PROPOSED] - kinds[rival]) for rival in ("random", _OLD_MAP)}
    crash_rate = results.rate("crash_rate")
    return Claims("behavior", "Cho (2026), sections").add(
        "h5_driving",
        "4.3 and 6",
        "After a driving policy changes, an estimate of its new map leads to tests that the suite lacked.",
        f"With {results.budget} tests, covering the estimated map finds more kinds of crash than random "
        "choice, and more than covering the old map.",
        leads,
        ours=f"Covering the estimated map finds {mean[_PROPOSED]:.2f} kinds of crash. That differs from "
        f"random choice by {leads['random']:+.2f}, and from covering the old map by {leads[_OLD_MAP]:+.2f}",
        untestable=_why_untestable(list(leads.values()), crash_rate, kinds),
        figure="kinds",
        fairness=f"Any lead over both rivals would have counted, and there was room: {crash_rate:.0%} of the "
        f"candidates crash, and the best selector finds {mean.max():.1f} kinds against "
        f"{mean['random']:.1f} at random.",
    )


def _on_the_winner(results: Results) -> str:
    crashes = results.found("crashes")
    best = str(crashes.mean().idxmax())
    if not mean_interval(crashes[best] - crashes["random"]).low > 0:
        return "Even the way that finds the most crashes is not clearly better than random choice."
    new = results.found("new_crashes").mean()
    return (
        f"Counting crashes and not their kinds, it is best to choose the tests "
        f"{_IN_PLAIN_WORDS.get(best, f'by {best}')}: that finds {crashes[best].mean():.1f} against "
        f"{crashes['random'].mean():.1f} at random, of which {new[best]:.1f} and {new['random']:.1f} are new "
        "since the change."
    )


def _summary(results: Results) -> str:
    kinds = results.found("kinds").mean()
    question = (
        f"We changed a network that drives a simulated car, and compared {len(kinds)} ways to choose "
        f"{results.budget} test drives for it."
    )
    proposal = (
        "Cho (2026) proposes to spread the tests over a map of how the network learns; that finds "
        f"{kinds[_PROPOSED]:.1f} different kinds of crash against {kinds['random']:.1f} for random choice, "
        f"{_MEANING[claim(results).status]}."
    )
    return f"{question} {proposal} {_on_the_winner(results)}"


def _table(results: Results) -> pd.DataFrame:
    counts = results.totals.set_index(["run", "change", "selector"])[["crashes", "kinds", "new_crashes"]]
    per_episode = (counts / results.budget).add_suffix("_per_episode").reset_index().assign(change="all")
    parts = [
        mean_table(results.errors, "change"),
        mean_table(results.rates, "change"),
        mean_table(per_episode, ["selector", "change"]),
        mean_table(results.forecasts, "forecast"),
    ]
    return pd.concat(parts)


def report(results: Results, demonstrations: Dataset) -> Report:
    """The chapter's results, with its claim and its summary."""
    return Report(
        title="Behavior-space test selection for a driving policy",
        summary=_summary(results),
        table=_table(results),
        claims=[claim(results)],
        provenance={"data": demonstrations.provenance, "device": "cpu"},
    )
