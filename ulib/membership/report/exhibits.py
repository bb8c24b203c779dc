"""What a report shows of one method's findings. Each design has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import pandas as pd

from ulib.membership.rules.findings import Findings
from ulib.report import Picture

Found = TypeVar("Found", bound=Findings)


class Headline(NamedTuple):
    """A column of the table of methods: which estimate it shows, and in what format."""

    title: str
    attack: str | None
    metric: str
    style: str


@dataclass(frozen=True, eq=False)
class Exhibits(ABC, Generic[Found]):
    """`classes` names the labels, where the evidence holds their numbers."""

    found: Found
    method: str
    seed: int = 0
    classes: Sequence[str] = ()

    headlines: ClassVar[tuple[Headline, ...]]
    after_pass: ClassVar[str]  # the check that this design leaves to the other

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """Every estimate, for the report's table."""

    @abstractmethod
    def at_risk(self) -> pd.DataFrame:
        """The real examples or people that stand out from chance, the most exposed first."""

    @abstractmethod
    def extent(self) -> str:
        """After LEAK, how widespread the leak is."""

    @abstractmethod
    def power(self) -> list[str]:
        """After PASS, what the audit could have caught."""

    @abstractmethod
    def pictures(self) -> list[Picture]: ...

    @abstractmethod
    def notes(self) -> list[str]: ...

    @abstractmethod
    def procedure(self) -> str: ...

    def details(self) -> dict[str, pd.DataFrame]:
        return {}

    def whereabouts(self) -> list[str]:
        """After LEAK, where to look for it."""
        return []
