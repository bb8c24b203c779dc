"""Progress and time left, for long work."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, showing progress and the time left once the work has taken a second."""
    yield from tqdm(items, desc=description, total=total, delay=1, leave=False)
