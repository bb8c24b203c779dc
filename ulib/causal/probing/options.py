"""The arguments of `fuzz`, each with its type and its default. The docstring of `fuzz` explains them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ulib.causal.graphs import Graph
from ulib.causal.inputs.editor import EditFunction
from ulib.causal.model.encoding import Types
from ulib.causal.model.mechanisms import Equation
from ulib.causal.model.scm import Ranges
from ulib.causal.probing.suites import File
from ulib.errors import UlibError, check_whole, unknown
from ulib.report import subject_of

_SPENDING, _ORACLES = ("guided", "uniform"), ("influence", "retraining")
# Each of these is about probes that ulib makes itself.
_NOT_WITH_VERSIONS = (
    *("edit", "shift", "limits", "equations", "paths", "priority"),
    *("alternatives", "edits", "falsify", "suite", "save_suite"),
)


@dataclass(eq=False, repr=False)
class FuzzOptions:
    scorer: Any
    table: pd.DataFrame | File
    _: KW_ONLY
    target: str
    graph: Graph | None = None
    label: str | None = None

    # Images or texts
    inputs: Any = None
    edit: EditFunction | None = None
    versions: str | None = None
    reader: Callable[[Any], Any] | None = None

    # The model's answers
    columns: Sequence[str] | None = None
    output: int | str | None = None
    bounds: tuple[float, float] = (0.0, 1.0)
    labels_only: bool = False

    # What counts as a leak
    tolerance: float = 0.01
    alpha: float = 0.05
    references: Sequence[Any] = ()
    oracle: str | None = None
    strong_proxy: float = 0.4

    # The causal model
    types: Types | None = None
    limits: Ranges | None = None
    shift: float | None = None
    equations: Mapping[str, Equation] | None = None

    # The tests, and their cost
    budget: int = 50_000
    seed: int = 0
    paths: Iterable[str] = ()
    priority: Iterable[str] = ()
    spending: str = "guided"
    subgroups: Iterable[str] = ()
    search_subgroups: bool = True
    each_row_once: bool = False

    # Other graphs
    forbidden: Iterable[Any] = ()
    required: Iterable[Any] = ()
    alternatives: Sequence[Graph] = ()
    edits: int = 0
    falsify: bool | None = None

    # Files
    suite: File | None = None
    save_suite: File | None = None
    answers: File | None = None
    resume: bool = False
    examples: bool = False
    model_file: File | None = None

    def __post_init__(self) -> None:
        self.oracle = self.oracle or ("retraining" if len(self.references) else "influence")
        self.subgroups = [self.subgroups] if isinstance(self.subgroups, str) else list(self.subgroups)
        self._check_values()
        self._check_combinations()
        self._check_inputs()

    @property
    def learns_graph(self) -> bool:
        return isinstance(self.graph, str) and self.graph.lower() == "lingam"

    def recorded(self) -> dict[str, Any]:
        """The settings that a report repeats."""
        return {
            "budget": self.budget,
            "tolerance": self.tolerance,
            "alpha": self.alpha,
            "bounds": self.bounds,
            "oracle": self.oracle,
            "references": len(self.references) or None,
            "shift": self.shift,
            "spending": self.spending,
            "strong_proxy": self.strong_proxy,
            "each_row_once": self.each_row_once,
            "editor": None if self.edit is None else subject_of(self.edit),
            "versions": self.versions,
            "labels_only": self.labels_only or None,
            "seed": self.seed,
        }

    def _check_values(self) -> None:
        check_whole("budget", self.budget, 1)
        check_whole("seed", self.seed, 0)
        check_whole("edits", self.edits, 0)
        bounds = self.bounds
        if np.shape(bounds) != (2,) or not np.isfinite(bounds).all() or bounds[0] >= bounds[1]:
            raise UlibError(f"bounds must be the lowest and the highest score, both finite, not {bounds!r}.")
        _check_between("tolerance", self.tolerance, bounds[1] - bounds[0])
        _check_between("alpha", self.alpha, 1)
        _check_between("strong_proxy", self.strong_proxy, 1)
        if self.spending not in _SPENDING:
            raise unknown("spending", self.spending, _SPENDING)
        if self.oracle not in _ORACLES:
            raise unknown("oracle", self.oracle, _ORACLES)
        if self.model_file is not None and not Path(self.model_file).expanduser().is_file():
            raise UlibError(f"The model's file {self.model_file} does not exist. Correct its path.")

    def _check_combinations(self) -> None:
        if self.oracle == "retraining" and not len(self.references):
            raise UlibError("The retraining oracle needs `references`: models retrained without the target.")
        if self.resume and self.answers is None:
            raise UlibError("To resume, give the file of `answers`.")
        if self.graph is None and (len(self.alternatives) or self.edits or self.falsify):
            raise UlibError("Other graphs, edits and falsification need a `graph` to compare with.")

    def _check_inputs(self) -> None:
        if self.inputs is None:
            for name in ("edit", "versions", "reader"):
                if getattr(self, name) is not None:
                    raise UlibError(f"`{name}` needs `inputs`: one image or text for each row of the table.")
        elif self.edit is None and self.versions is None:
            raise UlibError(
                "To test images or texts, give a function `edit(inputs, old, new)`, or name the column that "
                "marks ready-made `versions` of one item."
            )
        for name in ("edit", "reader"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise UlibError(f"`{name}` must be a function, not {type(function).__name__}.")
        if self.versions is not None:
            unusable = [name for name in _NOT_WITH_VERSIONS if getattr(self, name)]
            if unusable or self.learns_graph:
                raise UlibError(
                    f"`{(unusable or ['lingam'])[0]}` plays no part with `versions`, where only the changes "
                    "that the versions hold are tested. Leave one of the two out."
                )


def _check_between(name: str, value: object, most: float) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < most:
        raise UlibError(f"{name} must lie between 0 and {most:g}, not {value!r}.")
