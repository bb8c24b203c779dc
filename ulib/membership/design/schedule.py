"""Which model trains on, forgets or never sees which example."""

from dataclasses import dataclass

import numpy as np

from ulib.errors import UlibError
from ulib.fleet import Shadow, derive_seed
from ulib.membership.evidence import FORGET, OUT, RETAIN


@dataclass(frozen=True, eq=False)
class Schedule:
    """The roles of the audited examples in a fleet of shadow models.

    Attributes:
        targets: The audited rows of the dataset.
        role: `[models, targets]`: `OUT`, `RETAIN` or `FORGET`.
        background: `[models, rows]`, the other rows that each model trains on and keeps.
        group: Each model's block. A block's roles are dealt together, so attacks hold it out whole.
        seed: With a model's index, this gives the model's seed.
        person: Whose each target is, where people have several.
        rounds: A model's targets to forget come in this many requests, one after another.
    """

    targets: np.ndarray
    role: np.ndarray
    background: np.ndarray
    group: np.ndarray
    seed: int = 0
    person: np.ndarray | None = None
    rounds: int = 1

    def __post_init__(self) -> None:
        if len(np.unique(self.targets)) < len(self.targets) or np.isin(self.background, self.targets).any():
            raise UlibError(
                "Each target must appear once, and never in the background, or `out` would be false."
            )

    @classmethod
    def thirds(
        cls, targets: np.ndarray, pool: np.ndarray, *, shadows: int, background: int, seed: int = 0
    ) -> "Schedule":
        """The N/3 schedule: in each block of three models, every target takes each role once.

        Each model also draws `background` rows of its own from `pool`. More shadows extend a schedule without
        changing its first blocks, so those are not trained again.
        """
        if shadows < 3 or shadows % 3:
            raise UlibError(
                f"shadows must be a multiple of 3, such as {max(3, shadows + -shadows % 3)}, not {shadows}."
            )
        if len(targets) < 3 or not 0 <= background <= len(pool):
            raise UlibError(
                f"A schedule needs at least 3 targets, and a background within the {len(pool):,} rows left "
                f"over. It was given {len(targets):,} and {background:,}."
            )
        if seed < 0:
            raise UlibError(f"seed must be 0 or more, not {seed}.")
        roles, backgrounds = [], []
        for block in range(shadows // 3):
            rng = np.random.default_rng(derive_seed(seed, block, 0))
            third = rng.permutation(len(targets)) % 3
            for turn in range(3):
                roles.append(np.array([OUT, RETAIN, FORGET], dtype=np.int8)[(third + turn) % 3])
                backgrounds.append(rng.choice(pool, background, replace=False))
        return cls(np.asarray(targets), np.stack(roles), np.stack(backgrounds), np.arange(shadows) // 3, seed)

    @property
    def forget_share(self) -> float:
        """The share of a model's training set that it is asked to forget."""
        return float((self.role == FORGET).sum() / ((self.role != OUT).sum() + self.background.size))

    def shadows(self, batch: np.ndarray | None = None) -> list[Shadow]:
        """The models to train. Each forgets in `rounds`, or in order of each target's `batch` number."""
        numbers = range(self.rounds) if batch is None else np.unique(batch)
        shadows = []
        for index, (role, background) in enumerate(zip(self.role, self.background, strict=True)):
            when = self._round_of_each_target(index) if batch is None else np.asarray(batch)
            requests = tuple(self.targets[(role == FORGET) & (when == number)] for number in numbers)
            if not all(map(len, requests)):
                raise UlibError(
                    f"Model {index} has a request with nothing to forget. Use fewer rounds or larger batches."
                )
            retain = np.concatenate([self.targets[role == RETAIN], background]).astype(np.int64)
            shadows.append(Shadow(derive_seed(self.seed, index), retain, requests))
        return shadows

    def _round_of_each_target(self, model: int) -> np.ndarray:
        """The people whom this model forgets are shared out evenly, and at random."""
        forgotten = self.role[model] == FORGET
        person = self.targets if self.person is None else self.person
        people, whose = np.unique(person[forgotten], return_inverse=True)
        order = np.random.default_rng(derive_seed(self.seed, model, 3)).permutation(len(people))
        when = np.zeros(len(self.targets), int)
        when[forgotten] = order[whose] % self.rounds
        return when
