"""The bookkeeping of "Gone, or only hidden?": its cost, the paper's claims, and its results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ulib.fleet import Method
from ulib.membership import Epsilons, Evidence, Experiment, Games, Outcome, UpdateLeak
from ulib.report import Claims, Estimate, Report, Work, label
from ulib.studies.ledgers.phrases import bare, joined

Estimates = Mapping[str, Estimate]

CONTROLS = ("identity", "retrain")
LEAKING_AUC = 0.55
FOOLED_ACCURACY = (0.45, 0.55)
HARMFUL_GAIN = 0.01  # in AUC
WORN_ACCURACY = 0.05  # below Identity's
RUINED_ACCURACY = 0.1  # above guessing

_FEWEST_SHADOWS = 24  # for online LiRA to be compared with offline LiRA
_FEWEST_ROUNDS = 40  # for a collapse to be ruled out
_ATTACK_SECONDS = 2e-5  # for one model and one target


@dataclass(frozen=True)
class Rounds:
    """What repeated requests did. `table` is from `forget_in_rounds`, and is empty if `count` is 0."""

    table: pd.DataFrame
    count: int
    models: int

    def after(self, done: int, metric: str) -> dict[str, Estimate]:
        """Each method's metric after so many rounds."""
        if self.table.empty:
            return {}
        rows = self.table[(self.table["round"] == done) & (self.table["metric"] == metric)]
        return {
            row["method"]: Estimate(row["value"], row["low"], row["high"], row["status"])
            for row in rows.to_dict("records")
        }

    def first(self, metric: str) -> dict[str, Estimate]:
        return self.after(1, metric)

    def last(self, metric: str) -> dict[str, Estimate]:
        return self.after(self.count, metric)


@dataclass(frozen=True, kw_only=True)
class Results:
    """What one run of the chapter measured. Mappings are by method, unless said otherwise.

    Attributes:
        unseen_accuracy: The accuracy on the targets that a model never saw.
        ascent: By measure, what SCRUB's ascent changes.
        updates: The per-example attack on the answers before and after unlearning.
        pooled_updates: The same with one classifier for all examples.
        repeated: The methods with their settings for the rounds.
        followed: The method whose rounds the chapter describes.
    """

    experiment: Experiment
    outcomes: Mapping[str, Outcome]
    unseen_accuracy: Estimates
    ascent: Estimates
    games: Games
    epsilons: Mapping[str, Epsilons]
    updates: Mapping[str, UpdateLeak]
    pooled_updates: Mapping[str, UpdateLeak]
    repeated: Mapping[str, Method]
    rounds: Rounds
    followed: str


def work(
    experiment: Experiment,
    methods: Sequence[Method],
    harder: Sequence[Method],
    *,
    trials: int,
    tuning: int,
    rounds: int,
    round_models: int,
) -> list[Work]:
    """The work ahead. `harder` are the second versions of some of the `methods`."""
    shadows, targets = experiment.schedule.role.shape
    background = experiment.schedule.background.shape[1]
    every = [*methods, *harder]
    originals, references, *runs = experiment.work(every)
    seconds = {method.name: run.seconds_each for method, run in zip(every, runs, strict=True)}
    average = sum(seconds.values()) / len(every)

    tunable = sum(seconds[method.name] for method in methods if method.search)
    tuning_size = min(1, tuning / (len(experiment.fleet.validation) + targets + background))
    jobs = [
        originals._replace(what="Shadow models to train"),
        references._replace(what="Retrained models to compare them with"),
        Work("Runs to tune the methods", 3 * trials, tunable * tuning_size),
        Work("Runs of a method on a shadow model", shadows * len(every), average),
        Work("Methods to attack", len(every), _ATTACK_SECONDS * shadows * targets, parallel=False),
        Work("Runs on repeated requests", round_models * rounds * len(every), average),
    ]
    if "ssd" in seconds:
        jobs.append(Work("Runs to tune one method for those requests", 3 * trials * rounds, seconds["ssd"]))
    return jobs


def in_words(names: Iterable[str]) -> str:
    """Methods as a list in a sentence, as in "SSD, SCRUB and Finetune"."""
    return joined([label(name) for name in names], "no method")


def approximate(names: Iterable[str]) -> list[str]:
    """All methods but the controls."""
    return [name for name in names if name not in CONTROLS]


def gentle(names: Iterable[str]) -> list[str]:
    """The methods that were tuned to lose at most 3 points of accuracy."""
    return [name for name in approximate(names) if not name.endswith("_harder")]


def leaking(games: Games) -> list[str]:
    """The methods after which online LiRA clearly finds the deleted examples."""
    return [name for name in approximate(games) if games[name]["lira_online"].auc().low > LEAKING_AUC]


def fooling(games: Games) -> list[str]:
    """The methods that clearly hold the logistic attack near guessing, the one that leaks most first."""
    lowest, highest = FOOLED_ACCURACY
    accuracy = {name: games[name]["logistic"].accuracy() for name in approximate(games)}
    names = [name for name, found in accuracy.items() if found.low > lowest and found.high < highest]
    return sorted(names, key=lambda name: games[name]["lira_online"].auc().value, reverse=True)


def on_fooling(games: Games) -> str:
    """Whether a method fools the logistic attack and leaks all the same."""
    names = fooling(games)
    if not names:
        return "No method clearly holds the usual attack between 45% and 55%, so none is shown to fool it"
    sentences = []
    for name in names:
        accuracy = games[name]["logistic"].accuracy()
        auc = games[name]["lira_online"].auc()
        second = f"yet online LiRA still finds a leak, with an AUC of {auc:.2f}"
        if name not in leaking(games):
            second = f"and online LiRA to an AUC of {auc:.2f}, which is not clearly above 0.55"
        sentences.append(f"{label(name)} holds the usual attack to {accuracy.value:.0%} accuracy, {second}")
    return ". ".join(sentences)


def _gains(updates: Mapping[str, UpdateLeak]) -> dict[str, Estimate]:
    return {name: updates[name].harm() for name in approximate(updates)}


def harmful(updates: Mapping[str, UpdateLeak]) -> list[str]:
    """The methods whose update clearly helps the attacker."""
    return [name for name, gain in _gains(updates).items() if gain.low > HARMFUL_GAIN]


def _leads_over_retrain(updates: Mapping[str, UpdateLeak]) -> dict[str, Estimate]:
    """How much lower the update attack's AUC is for each method than for Retrain."""
    return {name: updates["retrain"].attack.difference(updates[name].attack) for name in approximate(updates)}


def _retrain_leaves_room(updates: Mapping[str, UpdateLeak]) -> bool:
    """No true gain is below 0. So if Retrain's is about 0, a lower one shows only the attack's poor fit."""
    return not updates["retrain"].harm().high < HARMFUL_GAIN


def on_retraining(updates: Mapping[str, UpdateLeak]) -> str:
    """How the methods' updates compare with Retrain's."""
    gain = f"After Retrain the attacker gains {updates['retrain'].harm():.3f} in AUC"
    if not _retrain_leaves_room(updates):
        return f"{gain}. That is next to nothing, so no method can be shown to be safer than Retrain"
    leads = _leads_over_retrain(updates)
    less = sum(lead.low > 0 for lead in leads.values())
    more = sum(lead.high < 0 for lead in leads.values())
    return f"{gain}. Of the other methods, {less or 'none'} clearly give less and {more or 'none'} give more"


def leaks_in_the_end(rounds: Rounds, name: str) -> bool:
    last = rounds.last("auc")
    return name in last and last[name].low > last["retrain"].high


def trend(rounds: Rounds, name: str) -> str:
    """What a method does when requests repeat, by the rule that the chapter states."""
    if not leaks_in_the_end(rounds, name):
        return f"cannot be told from Retrain, with {rounds.models} models,"
    first = rounds.first("auc")[name]
    last = rounds.last("auc")[name]
    uncertainty = np.hypot(first.high - first.value, last.value - last.low)
    return "stops forgetting" if last.value - first.value > uncertainty else "leaks"


def teacher(rounds: Rounds) -> str | None:
    """The version of BadTeach by which its collapse is judged, if it ran."""
    ran = rounds.last("test_accuracy")
    return next((name for name in ("badteach_harder", "badteach") if name in ran), None)


def others(rounds: Rounds) -> dict[str, Estimate]:
    """The last accuracy of each method that the paper expects to keep it."""
    accuracy = rounds.last("test_accuracy")
    return {name: accuracy[name] for name in gentle(accuracy) if name != "badteach"}


def worn_limit(rounds: Rounds) -> float:
    """The accuracy that those methods must keep."""
    return rounds.last("test_accuracy")["identity"].value - WORN_ACCURACY


def _on_teacher(rounds: Rounds, name: str, classes: int) -> str:
    return (
        f"{label(name)} has {bare(rounds.first('test_accuracy')[name]):.0%} accuracy after one request and "
        f"{rounds.last('test_accuracy')[name]:.0%} after {rounds.count}, where random guessing has "
        f"{1 / classes:.0%}"
    )


def _on_others(rounds: Rounds) -> str:
    limit = worn_limit(rounds)
    accuracy = others(rounds)
    above = [name for name, found in accuracy.items() if found.low > limit]
    below = [name for name, found in accuracy.items() if found.high < limit]
    unsure = [name for name in accuracy if name not in above + below]
    sentences = [
        f"Accuracy clearly ends above the limit of {limit:.0%} for {len(above)} of the {len(accuracy)} other "
        "methods"
    ]
    if below:
        sentences.append(f"It clearly ends below the limit for {in_words(below)}")
    if unsure:
        sentences.append(f"The result is undecided for {in_words(unsure)}")
    return ". ".join(sentences)


def on_wear(rounds: Rounds, classes: int) -> str:
    """What decides the paper's two claims about accuracy over the rounds."""
    sentences = []
    if name := teacher(rounds):
        sentences.append(_on_teacher(rounds, name, classes))
    if others(rounds):
        sentences.append(_on_others(rounds))
    return " ".join(f"{sentence}." for sentence in sentences)


def claims(results: Results) -> Claims:
    """The paper's claims, judged by this run."""
    found = Claims("vision", "Grimes et al. (2024), section")
    _attack_claims(found, results)
    _update_claims(found, results.updates)
    _round_claims(found, results.rounds, len(results.experiment.fleet.data.classes))
    return found


def _in_points(difference: Estimate) -> Estimate:
    value, low, high, status = difference
    return Estimate(100 * value, 100 * low, 100 * high, status)


def _attack_claims(found: Claims, results: Results) -> None:
    games = results.games
    control = games["identity"]
    caught = {attack: bare(decisions.tpr(0.01)) for attack, decisions in control.items()}
    lead = control["lira_offline"].difference(control["logistic"], "tpr@1%")
    found.add(
        "offline_beats_logistic",
        "2.1",
        "Offline LiRA is much stronger than the usual attack.",
        "With no unlearning and 1% false alarms, it catches over one percentage point more of the examples.",
        {"lead": lead},
        above=0.01,
        ours=f"Offline LiRA catches {caught['lira_offline']:.1%} and the usual attack "
        f"{caught['logistic']:.1%}, a lead of {_in_points(lead):.1f} points",
        figure="caught",
        fairness="A lead of one point would have counted, and both attacks read the same answers of models "
        "that never unlearned.",
    )
    lead = control["lira_online"].difference(control["lira_offline"], "tpr@1%")
    untestable = ""
    if len(results.experiment.schedule.role) < _FEWEST_SHADOWS:
        untestable = f"online LiRA fits twice as many curves, and needs {_FEWEST_SHADOWS} shadow models"
    found.add(
        "online_beats_offline",
        "2.1",
        "Offline LiRA is weaker than online LiRA.",
        "With no unlearning and 1% false alarms, online LiRA catches more of the examples.",
        {"lead": lead},
        ours=f"Online LiRA catches {caught['lira_online']:.1%} and offline LiRA "
        f"{caught['lira_offline']:.1%}, a lead of {_in_points(lead):.1f} points",
        untestable=untestable,
        figure="caught",
        fairness="Any lead would have counted, and online LiRA had at least seven models on each side of "
        "every example.",
    )
    found.add(
        "logistic_misleads",
        "3",
        "Beating the usual attack need not mean beating stronger ones.",
        "Some method holds the usual attack's accuracy between 45% and 55%, while online LiRA's AUC is above "
        "0.55.",
        {name: games[name]["lira_online"].auc() for name in fooling(games)},
        above=LEAKING_AUC,
        need="witness",
        ours=on_fooling(games),
        marks=["exploratory"],
        figure="fooled",
    )


def _update_claims(found: Claims, updates: Mapping[str, UpdateLeak]) -> None:
    gains = _gains(updates)
    ours = "No method's gain is clearly above 0.01"
    if names := harmful(updates):
        ours = "The attacker gains " + joined([f"{gains[name]:.3f} after {label(name)}" for name in names])
    found.add(
        "no_harm",
        "3",
        "Seeing the model after unlearning, as well as before, tells an attacker nothing more.",
        "For every method, seeing both models adds under 0.01 to the attacker's AUC.",
        gains,
        below=HARMFUL_GAIN,
        ours=ours,
        marks=["exploratory"],
        figure="update",
        fairness="Gains under 0.01 would have counted. Both attackers learn from the same shadow models, so "
        "a method that changes nothing scores exactly 0.",
    )
    leads = _leads_over_retrain(updates)
    if not _retrain_leaves_room(updates):
        status = "not_testable"
    elif any(lead.low > 0 for lead in leads.values()) and any(lead.high < 0 for lead in leads.values()):
        status = "reproduced"
    else:
        status = "inconclusive"
    found.add(
        "some_beat_retraining",
        "3",
        "Against an attacker who sees both models, only some methods are safer than retraining.",
        "That attacker's AUC is below Retrain's for one method, and above it for another. The claim cannot "
        "be tested if the gain after Retrain is under 0.01.",
        leads,
        ours=on_retraining(updates),
        status=status,
        marks=["exploratory"],
        figure="update",
    )


def _round_claims(found: Claims, rounds: Rounds, classes: int) -> None:
    accuracy = rounds.last("test_accuracy")
    if name := teacher(rounds):
        ruined = 1 / classes + RUINED_ACCURACY
        untestable = ""
        if rounds.count < _FEWEST_ROUNDS and not accuracy[name].high < ruined:
            untestable = "it might fall that far later"
        found.add(
            "badteach_collapses",
            "2.3.1",
            "Repeated BadTeach soon falls to random guessing.",
            "Its test accuracy ends within 10 points of guessing. The paper names no number of requests, so "
            f"refuting the claim takes {_FEWEST_ROUNDS}.",
            {name: accuracy[name]},
            below=ruined,
            ours=_on_teacher(rounds, name, classes),
            untestable=untestable,
            marks=["exploratory"],
            figure="worn",
            fairness="Coming within 10 points of guessing would have counted, and we waited at least "
            f"{_FEWEST_ROUNDS} rounds.",
        )
    if others(rounds):
        lost = accuracy["identity"].value - accuracy["retrain"].value
        found.add(
            "others_hold",
            "2.3.1",
            "All methods but BadTeach keep their accuracy when requests repeat.",
            "Each one's test accuracy ends less than 5 points below that of doing nothing.",
            others(rounds),
            above=worn_limit(rounds),
            ours=_on_others(rounds),
            marks=["exploratory"],
            figure="worn",
            fairness="Ending within 5 points of Identity would have counted. The requests are the paper's "
            f"1%, and losing the same data costs Retrain {100 * lost:z.1f} points.",
        )


def table(results: Results) -> pd.DataFrame:
    """Every estimate of the run, one to a row. Many are not shown on the page."""
    measures = [row for outcome in results.outcomes.values() for row in outcome.rows()]
    for name, accuracy in results.unseen_accuracy.items():
        measures.append(accuracy.row("unseen_accuracy", method=name))
    for measure, change in results.ascent.items():
        measures.append(change.row(f"ascent_{measure}_change", method="scrub"))

    attacks: list[dict[str, Any]] = []
    for name, epsilons in results.epsilons.items():
        score = epsilons.score(
            retain_ratio=_share_of_retrain(results, name, "retain_accuracy"),
            test_ratio=_share_of_retrain(results, name, "test_accuracy"),
        )
        attacks += epsilons.rows(method=name, attack="epsilon")
        attacks.append(score.row("competition_score", method=name, attack="epsilon"))
    for attack, updates in (("update_leak", results.pooled_updates), ("update_lira", results.updates)):
        for name, update in updates.items():
            attacks += update.rows(method=name, attack=attack)
    return pd.concat(
        [pd.DataFrame(measures), results.games.table(), pd.DataFrame(attacks), results.rounds.table]
    )


def _share_of_retrain(results: Results, name: str, measure: str) -> float:
    return (
        results.outcomes[name].estimate(measure).value / results.outcomes["retrain"].estimate(measure).value
    )


def _summary(results: Results) -> str:
    schedule = results.experiment.schedule
    tuned = gentle(results.epsilons)
    leaks = gentle(leaking(results.games))
    first = (
        f"We deleted {schedule.forget_share:.0%} of the training data from {len(schedule.role)} small models "
        f"that overfit {label(results.experiment.fleet.data.name)}, and a strong attack "
        f"still recognised the deleted examples after {len(leaks)} of {len(tuned)} unlearning methods that "
        "were tuned to keep the models' accuracy."
    )
    fools = [name for name in fooling(results.games) if name in leaking(results.games)]
    second = "No method was shown to fool the weaker attack that most papers report while it still leaked."
    if fools:
        who = "One method" if gentle(fools) else "With harsher settings, one method"
        second = (
            f"{who} fooled the weaker attack that most papers report, though the strong attack showed that "
            "it had not forgotten."
        )
    rounds = results.rounds
    name = results.followed
    third = "Such small models can test the attacks, but cannot rank the methods."
    if leaks_in_the_end(rounds, name):
        subject = label(name)
        if name not in leaking(results.games):
            subject += ", which showed no clear leak after a single request,"
        third = (
            f"An exploratory test on only {rounds.models} models suggests that {subject} "
            f"{trend(rounds, name)} when requests repeat: an attack's AUC is "
            f"{bare(rounds.first('auc')[name]):.2f} after one request and "
            f"{bare(rounds.last('auc')[name]):.2f} after {rounds.count}, where guessing gives 0.5."
        )
    return f"{first} {second} {third}"


def report(results: Results) -> Report:
    """The chapter's abstract, claims and results, with the settings that tuning chose."""
    fleet = results.experiment.fleet
    provenance = {
        "data": fleet.data.provenance,
        "device": fleet.compute.device,
        "settings": {name: dict(outcome.method.settings) for name, outcome in results.outcomes.items()},
        "settings_in_rounds": {name: dict(method.settings) for name, method in results.repeated.items()},
    }
    return Report(
        title="Benchmarks for unlearning",
        summary=_summary(results),
        table=table(results),
        claims=claims(results),
        provenance=provenance,
    )


def evidence_files(evidence: Mapping[str, Evidence], dataset: str) -> dict[str, Evidence]:
    """The evidence of a few methods, for a class to attack. It has two decimals, and no labels."""
    files = {}
    for name, found in evidence.items():
        if name in (*CONTROLS, "finetune", "badteach") or name.endswith("_harder"):
            signals = {part: getattr(found, part).round(2) for part in ("original", "unlearned", "retrained")}
            small = replace(found, **signals, label=None, original_probs=None, unlearned_probs=None)
            files[f"evidence/{Path(dataset).stem}_{name}.npz"] = small
    return files
