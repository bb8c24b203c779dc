"""Parts of the sentences that the ledgers write."""

from collections.abc import Sequence

from ulib.report import Estimate


def bare(estimate: Estimate) -> Estimate:
    """The estimate without its interval, for a sentence."""
    return Estimate(estimate.value, status=estimate.status)


def joined(parts: Sequence[str], if_none: str = "not measured") -> str:
    """A list in a sentence, as in "SSD, SCRUB and Finetune"."""
    *first, last = parts or [if_none]
    return f"{', '.join(first)} and {last}" if first else last
