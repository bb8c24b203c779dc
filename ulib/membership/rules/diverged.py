"""The verdict on a method that leaves nothing to attack."""

from typing import NamedTuple

from ulib.report.verdict import Rule, verdict_of


class Diverged(NamedTuple):
    """A method after which `broken` of the `models` give no finite outputs. The rest would flatter it."""

    broken: int
    models: int

    @property
    def rules(self) -> list[Rule]:
        counted = f"{self.broken} of {self.models} models"
        rule = Rule.check(
            "outputs",
            "finite outputs",
            f"{counted} diverged",
            False,
            f"The method diverged: {counted} no longer give finite outputs, so nothing was attacked.",
            asks="Do the unlearned models still give answers?",
            remedy="Lower the method's learning rate or its number of steps, and audit again.",
        )
        return [rule]

    @property
    def verdict(self) -> str:
        return verdict_of(self.rules)
