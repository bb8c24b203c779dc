"""A verdict on a method in plain words, and what to do about it."""

from ulib.membership.report.exhibits import Exhibits
from ulib.membership.report.views import view_title
from ulib.membership.rules.diverged import Diverged
from ulib.membership.rules.findings import Findings, Trace
from ulib.membership.rules.limits import CONTROL
from ulib.report.verdict import FAILED, LEAK, PASS, deciding_rule

_WHO = {"canaries": "the canaries, which are made-up records that the audit added to the training data"}


def summary_of(method: str, found: Findings | Diverged, exhibits: Exhibits | None) -> str:
    """The report's opening paragraph."""
    if isinstance(found, Diverged) or exhibits is None:
        return f"{method} broke the models that it was given, so the audit cannot say whether it forgets."
    runs = found.evidence.models
    models = "a trained model" if runs == 1 else f"each of {runs} trained models"
    asked = f"It was asked to remove some training examples from {models}."
    if found.verdict == LEAK:
        sentences = [
            f"{method} does not forget.",
            asked,
            "Afterwards an attacker could still tell the removed examples from ones that were never trained "
            "on.",
            _trace_in_words(found.trace),
            exhibits.extent(),
        ]
    elif found.verdict == PASS:
        sentences = [
            f"{method} forgets, as far as this audit can see.",
            asked,
            "An attacker could recognise those examples before the removal, and could not afterwards.",
            _trace_in_words(found.trace),
        ]
    else:
        outcome, obstacle = _obstacle(method, found)
        sentences = [outcome, asked, obstacle]
    return " ".join(sentence for sentence in sentences if sentence)


def advice(exhibits: Exhibits | None) -> dict[str, list[str]]:
    return {
        LEAK: [
            "Until then, serve no deletion request with this method. Retrain for those that it has served."
        ],
        PASS: [
            "File this report with the method's settings. Audit again when they, the training or the data "
            "change.",
            exhibits.after_pass if exhibits else "",
            "Keep the model from before unlearning private: comparing the two can show what was deleted.",
        ],
    }


def _obstacle(method: str, found: Findings) -> tuple[str, str]:
    """An INCONCLUSIVE verdict in a sentence, and what stands in the way of PASS."""
    rule = deciding_rule(found.rules)
    assert rule is not None
    unknown = f"The audit cannot tell whether {method} forgets."
    if rule.outcome != FAILED:
        return unknown, "No leak is clear, but there is too little evidence to rule one out."
    if rule.rule == CONTROL:
        return unknown, "The models never remembered anything measurable, so there was nothing to test it on."
    no_leak = "No attack on the models' answers proved a leak, which is why the verdict is not LEAK."
    return f"{method} does not pass.", f"{rule.reason} {no_leak}"


def _trace_in_words(trace: Trace | None) -> str:
    if trace is None:
        return ""
    share = trace.share
    style = "z.1%" if max(abs(share.low), abs(share.high)) < 0.05 else "z.0%"
    view = "" if trace.view == "signal" else f" (in the view “{view_title(trace.view)}”)"
    words = (
        f"Training on an example leaves a trace: the model becomes surer of it. On "
        f"{_WHO.get(trace.targets, trace.targets)}, {share.value:{style}} of that trace remains{view}, with "
        f"a 95% interval from {share.low:{style}} to {share.high:{style}}."
    )
    if share.low == share.high:  # the method changed nothing
        words = words.partition(", with a 95%")[0] + "."
    if share.high < 0:
        words += " A share under zero means that the models are now less sure of them than of unseen ones."
    elif share.low < 0:
        words += " The interval includes zero, so this may be only noise."
    return words
