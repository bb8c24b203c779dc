"""The rule for a model that shows only its decisions."""

from typing import Any

import numpy as np

from ulib.report.verdict import Rule

# An estimator or a network shows ulib all that it has, even if that is 0 or 1, as with a single tree.
_HIDES_NOTHING = ("predict_proba", "decision_function", "state_dict")


def labels_only_rules(model: Any, answers: np.ndarray | None, *, declared: bool) -> list[Rule]:
    """The rule that withholds PASS if all of a model's `answers` are 0 or 1; otherwise no rule.

    A probability can double while the label stays the same, so labels cannot clear the model behind them.
    They can clear a product that never shows more, and the user may have `declared` that.
    """
    if answers is None or any(hasattr(model, name) for name in _HIDES_NOTHING):
        return []
    if not np.isin(answers, (0, 1)).all():
        return []
    rule = Rule.check(
        "labels_only",
        "probabilities, or labels_only=True",
        "labels, as declared" if declared else "only 0 and 1",
        declared,
        "Every answer of the model was 0 or 1. Its probabilities could show a leak that these labels hide.",
        asks="Did the audit see all that the model's users can see?",
        remedy=(
            "Give a function or a server that returns probabilities. With MLflow, save the model with "
            "pyfunc_predict_fn='predict_proba'. If your product only ever serves labels, say so with "
            "labels_only=True, or --labels-only."
        ),
    )
    return [rule]
