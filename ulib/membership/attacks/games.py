"""The membership attacks, each a pure function from `Evidence` to `Decisions`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from ulib.errors import UlibError, unknown
from ulib.kernels.kde import Windows, kde_log_ratio
from ulib.membership.attacks import offline
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.holdout import FLOOR, MissingInput, group_codes, hold_out, standardise
from ulib.membership.attacks.logistic import cross_fitted_log_odds, log_odds, loss_of
from ulib.membership.attacks.pooled import CANARIES, ORDINARY, pools
from ulib.membership.evidence import FORGET, OUT, RETAIN, Evidence

Attack = Callable[..., Decisions | ArrayLike]
_SCOTT_ALONE_FROM = 8


def play(evidence: Evidence, attack: str | Attack, **options: Any) -> Decisions:
    """Run one attack: tell forgotten examples from ones never trained on, in every model in turn.

    Whatever is fitted for an example comes from other groups of models than the audited one. An example
    with too few observations is left out (see `Decisions.left_out`).

    The attacks, with their options and scores:

    - `ruli_privacy` (`bandwidth`): ratio of kernel densities; the unlearned model always answers.
    - `ruli_efficacy` (`bandwidth`): the same, but the original model answers for examples never trained on.
    - `retrain_gap` (`bandwidth`): the same, but the retrained model answers for them.
    - `population` (`game`): one logistic regression on the signal, over all models and examples.
    - `logistic` (`seed`): a logistic regression on the loss in each model, cross-validated.
    - `lira_online` (`per_example`): ratio of Gaussians, forgotten against never trained on.
    - `lira_offline` (`two_sided`, `per_example`): surprise under original models that never saw it.
    - `lira_transfer` (`per_example`): ratio of Gaussians fitted on the original models.
    - `rmia` (`online`, `a`, `gamma`, `seed`): rank of the likelihood ratio among unseen examples.

    `bandwidth` is Scott's unless given. `game` is `privacy` or `efficacy`. `two_sided` and `per_example`
    are as in `offline_lira`. RMIA counts the unseen examples whose ratio is beaten by the factor `gamma`;
    with `online=False` it guesses the mean probability as ((1 + `a`) · p̄_out + 1 − `a`) / 2.

    Your own attack is a function of the evidence. It returns `Decisions`, or scores `[models, examples]` that
    are higher for an example that looks trained on. A score must not use its own model's `role`.

    Raises:
        UlibError: The evidence lacks what the attack needs.
    """
    if callable(attack):
        scores = attack(evidence, **options)
        return scores if isinstance(scores, Decisions) else decisions_on(evidence, np.asarray(scores))
    if attack in (CANARIES, ORDINARY) and attack in (found := pools(evidence)):
        return found[attack].decisions
    if attack not in ATTACKS:
        raise unknown("attack", attack, ATTACKS)
    accepted = list(inspect.signature(ATTACKS[attack]).parameters)[1:]
    for option in options.keys() - accepted:
        raise unknown(f"{attack} option", option, accepted)
    try:
        if not ((evidence.role == FORGET).any() and (evidence.role == OUT).any()):
            raise MissingInput(
                "it needs both forgotten examples (role 2) and ones never trained on (role 0)."
            )
        return ATTACKS[attack](evidence, **options)
    except MissingInput as error:
        raise MissingInput(f"{attack} was not run: {error}") from None


def play_own(evidence: Evidence, attacks: Sequence[Attack]) -> dict[str, Decisions]:
    """A user's attacks, by names that cannot be mistaken for ours."""
    names = [f"my_{getattr(attack, '__name__', 'attack').strip('<>')}" for attack in attacks]
    if len(set(names)) < len(names):
        raise UlibError("Each of your attacks needs a name of its own. Define them with def.")
    return {name: play(evidence, attack) for name, attack in zip(names, attacks, strict=True)}


def _other_classes(evidence: Evidence) -> Decisions:
    probs, label = evidence.unlearned_probs, evidence.label
    classes = np.arange(0 if probs is None else probs.shape[2])
    if probs is None or label is None or len(classes) < 3 or not np.isin(label, classes).all():
        raise MissingInput(
            "it needs posteriors over three classes or more, and each `label` as its class's number."
        )
    others = np.where(label[:, None] == classes, 0, probs.clip(min=1e-38))
    entropy = entr(others / others.sum(2, keepdims=True)).sum(2)
    return _ruli("unlearned", replace(evidence, unlearned=np.log(entropy + 1e-6), signal="score"))


def _ruli(answering: str, evidence: Evidence, bandwidth: float | None = None) -> Decisions:
    """The three games differ in which models are `answering` for the examples never trained on."""
    if (tails := getattr(evidence, answering)) is None:
        raise MissingInput(f"the evidence has no `{answering}` signals.")
    if bandwidth is not None and not bandwidth > 0:
        raise UlibError(f"bandwidth must be positive, or None for Scott's rule, not {bandwidth!r}.")
    (answers,), unit = standardise(_answers(evidence, tails))
    cells = [_only(evidence, answers, role) for role in (FORGET, OUT)]
    usable, (forgotten, unseen) = hold_out(cells, group_codes(evidence.group, evidence.models))
    width, floor = (None, _floors(forgotten, unseen)) if bandwidth is None else (bandwidth / unit, FLOOR)
    scores = np.full(answers.shape, np.nan)
    scores[:, usable] = kde_log_ratio(answers.T[usable], forgotten, unseen, bandwidth=width, floor=floor).T
    return decisions_on(evidence, scores)


def _floors(*cells: Windows) -> np.ndarray:
    """The least bandwidth for each example, `[examples, 1]`.

    A handful of observations can lie close together by chance, and their needle of a density would take up
    all the false positives allowed. So those get at least the bandwidth of a typical example.
    """
    count = np.min([cell.length for cell in cells], axis=0)[:, None]
    few = count < _SCOTT_ALONE_FROM
    typical = min(np.sqrt(np.median(cell.moments()[1])) for cell in cells) if few.any() else 0.0
    return (few * typical * count**-0.2).clip(min=FLOOR)


def _population(evidence: Evidence, game: str = "privacy") -> Decisions:
    """Nothing is held out. There are two parameters, and near chance a fit on the other models would lean
    against the audited one."""
    tails = {"privacy": evidence.unlearned, "efficacy": evidence.original}
    if game not in tails:
        raise unknown("game", game, tails)
    (scores,), _ = standardise(_answers(evidence, tails[game]))
    asked = ~np.isnan(scores)
    scores[asked] = log_odds(scores[asked], evidence.role[asked] == FORGET, asked[asked])
    return decisions_on(evidence, scores)


def _logistic(evidence: Evidence, seed: int = 0) -> Decisions:
    rng = np.random.default_rng(seed)
    losses = loss_of(_answers(evidence, evidence.unlearned), evidence.signal)
    scores = np.full(losses.shape, np.nan)
    for model, asked in enumerate(~np.isnan(losses)):
        member = evidence.role[model, asked] == FORGET
        if min(member.sum(), (~member).sum()) >= 2:
            scores[model, asked] = cross_fitted_log_odds(losses[model, asked], member, rng)
    if np.isnan(scores).all():
        raise MissingInput("no model has 2 forgotten examples and 2 never trained on.")
    return decisions_on(evidence, scores)


def _lira(
    source: str, trained: tuple[int, ...], evidence: Evidence, per_example: bool | None = None
) -> Decisions:
    """Gaussians fitted on the signals of `source`: one on the `trained` roles, one on OUT."""
    fitted = _only(evidence, getattr(evidence, source), OUT, *trained)
    (fitted, answers), _ = standardise(fitted, evidence.unlearned)
    cells = _moments(evidence, _only(evidence, fitted, *trained), _only(evidence, fitted, OUT))
    inside, outside = (
        offline.gaussian_log_density(answers, mean, offline.variances(variance, len(fitted), per_example))
        for mean, variance in cells
    )
    return decisions_on(evidence, inside - outside)


def update_log_ratios(evidence: Evidence) -> np.ndarray:
    """LiRA on the pair of signals before and after, and on the one before alone: `[2, models, examples]`.

    The pair's Gaussian is that of the signal before, times that of the change given that signal.
    """
    (before, after), _ = standardise(_only(evidence, evidence.original, OUT, FORGET), evidence.unlearned)
    cells = [_only(evidence, x, role) for role in (FORGET, OUT) for x in (before, after - before, after)]
    densities = []
    for side in np.split(_moments(evidence, *cells), 2):
        start, shift, _ = side[:, 0]
        first, change, second = offline.variances(side[:, 1], len(before))
        slope = (second - first - change) / 2 / first.clip(min=FLOOR**2)
        alone = offline.gaussian_log_density(before, start, first)
        expected = shift + slope * (before - start)
        given = offline.gaussian_log_density(after - before, expected, change - slope**2 * first)
        densities.append(np.stack([alone + given, alone]))
    return densities[0] - densities[1]


def _lira_offline(evidence: Evidence, two_sided: bool = False, per_example: bool | None = None) -> Decisions:
    out = _only(evidence, evidence.original, OUT)
    found = offline.surprise(
        evidence.unlearned, out, lambda x: _moments(evidence, x)[0], two_sided, per_example
    )
    return decisions_on(evidence, *found)


def _rmia(
    evidence: Evidence, online: bool = True, a: float = 0.3, gamma: float = 1.0, seed: int = 0
) -> Decisions:
    answers = offline.log_probability(evidence.unlearned, evidence.signal)
    if online:
        cells = [_only(evidence, np.exp(answers), role) for role in (FORGET, OUT)]
        (inside, _), (outside, _) = _moments(evidence, *cells)
        marginal = ((inside + outside) / 2).clip(min=1e-300)
    else:
        out = np.exp(offline.log_probability(evidence.original, evidence.signal))
        [(outside, _)] = _moments(evidence, _only(evidence, out, OUT))
        marginal = offline.offline_marginal(outside, a)
    ratios = answers - np.log(marginal)
    rng = np.random.default_rng(seed)
    return decisions_on(evidence, offline.share_beaten(ratios, evidence.role == OUT, gamma, rng), 0.5)


def decisions_on(evidence: Evidence, scores: np.ndarray, threshold: float = 0.0) -> Decisions:
    """Scores `[models, examples]` as decisions between the roles FORGET and OUT."""
    truth = np.where(evidence.role == OUT, 0, np.where(evidence.role == FORGET, 1, -1))
    return Decisions(
        scores,
        truth,
        group=evidence.group,
        threshold=threshold,
        example_id=evidence.example_id,
        person=evidence.person,
    )


def _only(evidence: Evidence, values: np.ndarray, *roles: int) -> np.ndarray:
    return np.where(np.logical_or.reduce([evidence.role == role for role in roles]), values, np.nan)


def _answers(evidence: Evidence, tails: np.ndarray) -> np.ndarray:
    """What the adversary sees: the unlearned model on forgotten examples, and `tails` on unseen ones."""
    return np.where(evidence.role == FORGET, evidence.unlearned, _only(evidence, tails, OUT))


def _moments(evidence: Evidence, *cells: np.ndarray) -> np.ndarray:
    """Held-out mean and variance, `[cells, 2, models, examples]`, NaN with too few observations."""
    usable, windows = hold_out(list(cells), group_codes(evidence.group, evidence.models))
    moments = np.full((len(cells), 2, *evidence.role.shape), np.nan)
    moments[..., usable] = np.swapaxes([window.moments() for window in windows], 2, 3)
    return moments


ATTACKS: dict[str, Callable[..., Decisions]] = {
    "ruli_privacy": partial(_ruli, "unlearned"),
    "retrain_gap": partial(_ruli, "retrained"),
    "ruli_efficacy": partial(_ruli, "original"),
    "other_classes": _other_classes,
    "lira_online": partial(_lira, "unlearned", (FORGET,)),
    "lira_offline": _lira_offline,
    "lira_transfer": partial(_lira, "original", (FORGET, RETAIN)),
    "rmia": _rmia,
    "population": _population,
    "logistic": _logistic,
}
