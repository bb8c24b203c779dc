"""Whether an unlearned model still holds something that was learned from the forgotten data."""

from collections.abc import Sequence

from ulib.fleet.parts import Parts, kept_parts
from ulib.report.verdict import Rule

_MOST_NAMED = 6


def kept_parts_rule(unlearned: Parts, original: Parts, clean: Sequence[Parts]) -> Rule:
    """It cannot accuse, because to hold an old part is not always to give an example away.

    Args:
        clean: Of models that never saw the forgotten data. One of them had the original's seed.
    """
    kept = kept_parts(unlearned, original, *clean)
    names = ", ".join(f"`{path}`" for path in kept[:_MOST_NAMED])
    if len(kept) > _MOST_NAMED:
        names += f" and {len(kept) - _MOST_NAMED:,} more"
    return Rule.check(
        "kept_parts",
        "no part kept",
        f"kept {names}" if kept else "none kept",
        not kept,
        f"The returned model still holds parts that were learned from the forgotten data: {names}. Anyone "
        "who can open the model can read them, whatever it answers.",
        asks="Has every layer or stored table that was learned from the forgotten data been changed or "
        "dropped?",
        remedy="Fit those parts again without the forgotten data, or leave them out of the returned model. "
        "Then audit again.",
    )
