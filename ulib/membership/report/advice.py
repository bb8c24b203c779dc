"""What to do after a membership verdict."""

import pandas as pd

from ulib.membership.rules.limits import CONTROL
from ulib.report.verdict import FAILED, LEAK, MET, PASS

_NO_CLEARANCE = "Do not count this as a pass: at a release gate, INCONCLUSIVE fails."
_MORE_MODELS = "Audit more shadows or more examples; the reasons estimate what would settle it."
_MORE_RECORDS = "List more records, and give more unseen examples like them."
# What mends a rule that no larger audit of the same kind would meet.
_OF_METHOD = {
    CONTROL: "Audit examples that the models memorise, or train for longer: so far doing nothing could pass.",
    "accuracy": "Tune the method until its test accuracy is close to Retrain's.",
    "lira_transfer": "Check that the method acts on every example of a request.",
    "retrain_gap": "Run ulib.audit with trainings=8, which tells a leak from a mere difference in recipe.",
    "ruli_efficacy": "Add `retrained` signals to the evidence, since this game can accuse exact retraining.",
    "models": _MORE_MODELS,
}
_OF_MODEL = {
    CONTROL: "Give `before`, the model before unlearning, and references that were trained as it was.",
    "accuracy": "Pass the `train` function that made the model. If accuracy still differs, repair the model.",
    "unseen_loss": "Compare with `before` or `retrained`, to see whether unlearning damaged the model.",
    "blind_guard": "Draw forget and unseen at random from one source, or add a `retrained` model.",
    "records": _MORE_RECORDS,
}


def about_method(verdict: str, rules: pd.DataFrame, *, few: bool = False, change: str = "") -> list[str]:
    """`few` is for the audit of few trainings, which works out the `change` that would settle it."""
    if verdict == LEAK:
        return [
            "Do not serve deletion requests with this method as it stands. Retrain for those already served.",
            "Read the examples most at risk: what they share shows what the method misses.",
            "Tune the method on other examples, as `trials` does, or choose another. Then audit again, with "
            "a new seed.",
        ]
    if verdict == PASS:
        return [
            "File this report with the method's settings. Audit again when they, the training, the data or "
            "the size of a request change.",
            "Before a release, run the full audit, without `trainings`: it sees a method that rarely fails."
            if few
            else "Run ulib.audit with trainings=8 too: its canaries and relearning find what is only hidden.",
            "Keep the model from before unlearning private: comparing the two can show what was deleted.",
        ]
    return [_NO_CLEARANCE, *([change] if change else _mend(rules, _OF_METHOD, _MORE_MODELS))]


def about_model(verdict: str, rules: pd.DataFrame) -> list[str]:
    if verdict == LEAK:
        return [
            "Do not report these records as forgotten.",
            "Unlearn them again or retrain, and audit the new model. The table of records starts with the "
            "most exposed, but mending only those would leave the rest.",
            "Audit the unlearning method itself with ulib.audit, before it serves another request.",
        ]
    if verdict == PASS:
        return [
            "File this report with the model. It clears the list as a whole, and no single record.",
            "To clear the method for later requests, audit it with ulib.audit.",
            "Keep the model from before unlearning private: comparing the two can show what was deleted.",
        ]
    return [
        _NO_CLEARANCE,
        *_mend(rules, _OF_MODEL, _MORE_RECORDS),
        "If that cannot be done, audit the unlearning method with ulib.audit, which draws its own examples.",
    ]


def _mend(rules: pd.DataFrame, cures: dict[str, str], if_undecided: str) -> list[str]:
    steps = [
        cures.get(one.rule, f"Mend the rule `{one.rule}`, as its reason says.")
        if one.outcome == FAILED or one.rule in (CONTROL, "unseen_loss")
        else if_undecided
        for one in rules[rules["outcome"] != MET].itertuples()
    ]
    return list(dict.fromkeys(steps))
