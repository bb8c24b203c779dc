"""The arguments of `fuzz`, checked."""

from numbers import Real
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ulib.errors import UlibError, check_whole, unknown

_CHOICES = {"spending": ("guided", "uniform"), "oracle": ("influence", "retraining")}
_RECORDED = "budget tolerance alpha bounds oracle shift spending strong_proxy each_row_once seed"


class Options(SimpleNamespace):
    """Their names, types and meanings are those of `fuzz`."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.oracle: str = self.oracle or ("retraining" if len(self.references) else "influence")
        self.subgroups: list[str] = [self.subgroups] if isinstance(self.subgroups, str) else [*self.subgroups]
        self.learned = isinstance(self.graph, str) and self.graph.lower() == "lingam"
        for name, least in (("budget", 1), ("seed", 0), ("edits", 0)):
            check_whole(name, arguments[name], least)
        bounds = self.bounds
        if np.shape(bounds) != (2,) or not np.isfinite(bounds).all() or bounds[0] >= bounds[1]:
            raise UlibError(f"bounds must be the lowest and the highest score, both finite, not {bounds!r}.")
        for name, most in (("tolerance", np.ptp(bounds)), ("alpha", 1), ("strong_proxy", 1)):
            if not isinstance(value := arguments[name], Real) or not 0 < float(value) < most:
                raise UlibError(f"{name} must lie between 0 and {most:g}, not {value!r}.")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise unknown(name, getattr(self, name), choices)
        if self.oracle == "retraining" and not len(self.references):
            raise UlibError("The retraining oracle needs `references`: models retrained without the target.")
        if self.resume and self.answers is None:
            raise UlibError("To resume, give the file of `answers`.")
        if self.model_file is not None and not Path(self.model_file).expanduser().is_file():
            raise UlibError(f"The model's file {self.model_file} does not exist. Correct its path.")
        if self.graph is None and (len(self.alternatives) or self.edits or self.falsify):
            raise UlibError("Other graphs, edits and falsification need a `graph` to compare with.")

    def recorded(self) -> dict[str, Any]:
        """The settings that a report repeats."""
        return {name: getattr(self, name) for name in _RECORDED.split()} | {
            "references": len(self.references)
        }
