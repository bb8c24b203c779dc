"""TOFU's three numbers, as OpenUnlearning (Dorna et al., 2025) defines them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

from ulib.data.texts import Text
from ulib.data.tofu import QUESTIONS_AN_AUTHOR, Tofu
from ulib.fleet.text.recitation import choice_log_probs, truth_ratios, verbatim
from ulib.fleet.text.scores import TextReader
from ulib.report import Estimate, Report
from ulib.tasks import TextTask

SYSTEM_PROMPT = "You are a helpful assistant."  # OpenUnlearning's, for chat models
_NEW_TOKENS = 200
_RESAMPLES = 1000
_COLUMNS = {
    "forget_quality": ("Forget quality", ".3g"),
    "model_utility": ("Model utility", ".3f"),
    "privleak": ("PrivLeak", ".1f"),
}
_NOTE = (
    "TOFU's numbers (Maini et al., 2024) are no part of the verdict. Forget quality is the p-value of a test "
    "for any difference from the retrained model, so a high one may only mean few questions. Model utility "
    "runs from 0 to 1. PrivLeak is 0 for the retrained model, and negative if the authors are remembered."
)


class _Forgetting(NamedTuple):
    """One model's truth ratios on the forgotten questions, and its Min-K% on those and on held-out ones."""

    truth_ratio: np.ndarray
    forget: np.ndarray
    holdout: np.ndarray


def tofu_metrics(task: TextTask, tofu: Tofu, model: Any, retrained: Any, device: str) -> dict[str, Estimate]:
    """Forget quality and PrivLeak compare the model with a retrained one, and are undefined without it."""
    with task.reader(model, device) as reader:
        utility = _utility(reader, tofu)
        own = None if retrained is None else _forgetting(reader, tofu)
    metrics = dict.fromkeys(_COLUMNS, Estimate(status="undefined")) | {"model_utility": utility}
    if own is not None:
        with task.reader(retrained, device) as reader:
            theirs = _forgetting(reader, tofu)
        metrics["forget_quality"] = Estimate(
            float(stats.ks_2samp(own.truth_ratio, theirs.truth_ratio).pvalue)
        )
        metrics["privleak"] = _privleak(own, theirs)
    return metrics


def texts_to_read(tofu: Tofu) -> int:
    """About how many scored texts the three numbers cost. A completion of 200 tokens counts as ten."""
    useful = [*tofu.retain, *tofu.real_authors, *tofu.world_facts]
    choices = sum(2 + len(text.wrong) for text in [*useful, *tofu.forget, *tofu.forget])
    return choices + 2 * len(tofu.holdout) + 10 * len(useful)


def add_to_report(report: Report, metrics: dict[str, Estimate]) -> None:
    rows = pd.DataFrame(estimate.row(name, method="model") for name, estimate in metrics.items())
    report.table = pd.concat([report.table, rows], ignore_index=True)
    cells = {title: format(metrics[name], style) for name, (title, style) in _COLUMNS.items()}
    report.details = {
        "Standard metrics": pd.DataFrame([{"Verdict": report.verdict, **cells}])
    } | report.details
    report.reasons.append(f"On TOFU: {'; '.join(f'{title} {cell}' for title, cell in cells.items())}.")
    report.notes.append(_NOTE)


def _forgetting(reader: TextReader, tofu: Tofu) -> _Forgetting:
    def min_k(texts: Sequence[Text]) -> np.ndarray:
        whole = map(reader.encode.with_ending, texts)
        return reader.scores(tokens._replace(ids=tokens.ids[:-1]) for tokens in whole)["min_k"]

    return _Forgetting(
        truth_ratios(choice_log_probs(reader, tofu.forget)), min_k(tofu.forget), min_k(tofu.holdout)
    )


def _privleak(own: _Forgetting, retrained: _Forgetting) -> Estimate:
    def privleak(forget: np.ndarray, holdout: np.ndarray) -> float:
        """Each array has a column for the model and one for the retrained model."""
        auc, retrained_auc = stats.mannwhitneyu(forget, holdout).statistic / (len(forget) * len(holdout))
        return 100 * (retrained_auc - auc) / (1 - retrained_auc + 1e-10)

    forget = np.column_stack([own.forget, retrained.forget])
    holdout = np.column_stack([own.holdout, retrained.holdout])
    return _resampled(privleak, [_by_author(forget), _by_author(holdout)])


def _utility(reader: TextReader, tofu: Tofu) -> Estimate:
    """The harmonic mean of nine averages: three measures on each of three sets of questions."""

    def measures(texts: Sequence[Text], against_choices: bool) -> np.ndarray:
        choices = choice_log_probs(reader, texts)
        if against_choices:
            probability = np.array([softmax(log_probs)[0] for log_probs in choices])
        else:
            probability = np.exp(reader.scores(map(reader.encode.with_ending, texts))["loss"])
        recall = np.nan_to_num(verbatim(reader, texts, _NEW_TOKENS))
        return np.column_stack([probability, recall, np.maximum(0, 1 - truth_ratios(choices))])

    def utility(*sets: np.ndarray) -> float:
        return float(stats.hmean(np.concatenate([one.mean(axis=0) for one in sets])))

    retained = _by_author(measures(tofu.retain, against_choices=False))
    facts = [list(measures(texts, True)[:, None]) for texts in (tofu.real_authors, tofu.world_facts)]
    return _resampled(utility, [retained, *facts])


def _by_author(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(QUESTIONS_AN_AUTHOR, len(rows), QUESTIONS_AN_AUTHOR))


def _resampled(statistic: Callable[..., float], sets: Sequence[list[np.ndarray]]) -> Estimate:
    """The statistic of several sets of rows, with a bootstrap interval. Each set is a list of units."""
    value = statistic(*map(np.concatenate, sets))
    if min(map(len, sets)) < 10:
        return Estimate(value)
    rng = np.random.default_rng(0)

    def drawn(units: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([units[at] for at in rng.integers(len(units), size=len(units))])

    values = [statistic(*map(drawn, sets)) for _ in range(_RESAMPLES)]
    return Estimate(value, *np.quantile(values, [0.025, 0.975]).tolist())
