"""The conditions that an editor, or a set of ready-made versions, must meet."""

from collections.abc import Iterator

from ulib.causal.result import EditorTest, FuzzResult, VersionsTest
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule

_LEAST_MOVED = 0.5
_GIVE_A_READER = "Give more inputs, or a `reader`: a function that tells {} from a batch of inputs."


def input_rules(result: FuzzResult) -> Iterator[Rule]:
    found, target = result.inputs, result.target
    if found and found.editor:
        yield from _editor_rules(found.editor, result)
    if found and found.versions:
        yield from _versions_rules(found.versions, target)
    if found and found.unconfirmed is not None and any(effect.within_sham for effect in result.causal):
        share = f"about {found.unconfirmed:.0%}" if found.unconfirmed > 0.005 else "none"
        yield Rule(
            "real inputs confirm the edits",
            "clearly half of the edits' effect, or more",
            share,
            FAILED,
            f"The edits move the score, but unedited {result.noun}s that differ in {target} do not bear that "
            "out. So the model may be reacting to the editor.",
            asks=f"Do real {result.noun}s show the effect that the edits show?",
            remedy=f"Look for what the editor changes besides {target}, or for a cause of {target} that the "
            "graph lacks.",
        )


def change_every_trace(result: FuzzResult) -> str:
    """What to do when the inputs show the target in a way that no edit moves."""
    source = "versions" if result.versions else "editor"
    target = result.target
    return (
        f"Make the {source} change every trace of {target}. If the {result.noun}s show something that only "
        f"goes with {target}, such as the outcome, add that to the table and the graph."
    )


def _editor_rules(test: EditorTest, result: FuzzResult) -> Iterator[Rule]:
    target, noun = result.target, result.noun
    if test.sees_target:
        measured = f"{max(test.moved, 0):.0%} of the real difference"
        outcome = MET if test.moved >= _LEAST_MOVED else FAILED
        reason = f"A reader that tells {target} from real {noun}s sees only {measured} after an edit."
        remedy = f"Make the editor give each {noun} the look of its new {target}."
    else:
        measured = f"{target} cannot be read from the {noun}s"
        outcome = UNDECIDED
        reason = f"ulib's reader cannot tell {target} from unedited {noun}s, so it cannot check the editor."
        remedy = _GIVE_A_READER.format(target)
    needs = f"at least {_LEAST_MOVED:.0%} of the real difference"
    asks = f"Does an edit really change {target}?"
    yield Rule("the edit works", needs, measured, outcome, reason, asks=asks, remedy=remedy)
    yield Rule.check(
        "the edit is complete",
        "no clear correlation",
        f"a correlation of {test.left:.2f}, against {test.readable:.2f} before the edit",
        not test.leaves_trace,
        f"The old value of {target} can still be read from edited {noun}s. Either a trace remains which no "
        "edit moves, or the editor leaves a mark of its own.",
        asks=f"Does an edit remove every trace of the old {target}?",
        remedy=change_every_trace(result),
    )


def _versions_rules(test: VersionsTest, target: str) -> Iterator[Rule]:
    yield Rule(
        "the versions differ",
        "a clear correlation",
        f"a correlation of {test.readable:.2f}",
        MET if test.sees_target else UNDECIDED,
        f"ulib's reader cannot tell which of two versions has which {target}, so they may not differ in it.",
        asks=f"Do the versions of an item really differ in {target}?",
        remedy=f"EffectCheck the versions. {_GIVE_A_READER.format(target)}",
    )
    if test.undeclared:
        names = ", ".join(test.undeclared)
        yield Rule(
            "undeclared columns",
            "none",
            names,
            FAILED,
            f"Versions also differ in {names}, which the graph does not declare. Only pairs that agree in it "
            f"were compared, so {target} may act through it unseen.",
            asks="Does the graph hold every column in which versions differ?",
            remedy=f"Add those columns to the graph: as effects of {target}, or else by themselves.",
        )
