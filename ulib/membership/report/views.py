"""What reports call the views."""

from collections.abc import Sequence

VIEWS = {
    "signal": "the input itself",
    "neighbours": "the input's neighbours",
    "output": "the whole output",
    "relearning": "after relearning",
    "8_bits": "weights rounded to 8 bits",
    "4_bits": "weights rounded to 4 bits",
}


def view_title(reading: str) -> str:
    """A view may have several readings, whose names start with its own and a space."""
    view = reading.split(" ")[0]
    return VIEWS.get(view, view)


def columns_by_view(readings: Sequence[str]) -> dict[str, list[int]]:
    """The positions of each view's readings, by its title, with the built-in views first."""
    columns: dict[str, list[int]] = {title: [] for title in VIEWS.values()}
    for position, reading in enumerate(readings):
        columns.setdefault(view_title(reading), []).append(position)
    return {title: positions for title, positions in columns.items() if positions}
