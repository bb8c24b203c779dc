"""The roles, and the checks that evidence meets in every form: in memory, as arrays and as a table."""

from difflib import get_close_matches

from ulib.errors import UlibError

OUT, RETAIN, FORGET, UNOBSERVED = 0, 1, 2, -1
MAX_CELLS = 30_000_000


def check_size(models: int, examples: int) -> None:
    """Refuse evidence that is empty, or too large to attack in memory."""
    if not 0 < models * examples <= MAX_CELLS:
        raise UlibError(
            f"Evidence holds from 1 to {MAX_CELLS:,} pairs of a model and an example, and this has "
            f"{models:,} models by {examples:,} examples. An example must have one name in all models."
        )


def check_names(found: list[str], required: tuple[str, ...], known: tuple[str, ...], kind: str) -> None:
    """Refuse a missing name, and a misspelt one, which would otherwise drop an input in silence."""
    absent = [name for name in known if name not in found]
    for name in found:
        if name not in known and (nearest := get_close_matches(name, absent, n=1, cutoff=0.85)):
            raise UlibError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}? Rename or remove it.")
    if missing := [name for name in required if name not in found]:
        raise UlibError(
            f"The evidence has no {kind} {missing[0]!r}. It needs {', '.join(required)}, "
            f"and has {', '.join(found[:20]) or 'nothing'}."
        )
