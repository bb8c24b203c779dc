"""What a fleet of models said about each example before and after unlearning: the input of every attack."""

import io
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ulib.data.tables import read_table
from ulib.errors import UlibError, unknown
from ulib.files import write_atomically
from ulib.membership.evidence.arrays import (
    AXES,
    AXIS_NAMES,
    FORMAT,
    REQUIRED,
    as_array,
    check_shape,
    positions,
    read_arrays,
)
from ulib.membership.evidence.roles import FORGET, OUT, check_size
from ulib.membership.evidence.table import arrays_from_table
from ulib.report import Pseudonyms, Rule

FEW_TRAININGS, MANY_SHADOWS = "few_trainings", "many_shadows"
DESIGNS = (FEW_TRAININGS, MANY_SHADOWS)
SIGNALS = ("logit", "log_prob", "score")

_TOGETHER = [
    ("original_probs", "unlearned_probs"),
    ("view", "original_views", "unlearned_views"),
    ("small_role", "small_original", "small_unlearned"),
]


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """Signals of many models on many examples, before and after unlearning.

    Attributes:
        original: `[models, examples]`, the signal before unlearning. Higher means more confident.
        unlearned: The same after unlearning.
        role: What each model did with each example: `OUT` (0, never trained on), `RETAIN` (1),
            `FORGET` (2), or `UNOBSERVED` (−1, where the signals are ignored and may be NaN).
        signal: `logit` for log(p / (1 − p)), `log_prob` for log p, or any other `score`.
        retrained: The signal of models trained on the retained examples alone, from independent seeds.
        example_id: A name for each example.
        label: The class of each example.
        group: A name for each model. Models with the same one are held out and resampled together.
        original_probs: `[models, examples, classes]`, the posteriors before unlearning.
        unlearned_probs: The same after unlearning.
        accuracy: Test accuracy of each unlearned model, from 0 to 1.
        retrained_accuracy: Test accuracy of each retrained model.
        person: Whose each example is. A person's examples share their role, and count as one.
        reference: `[references, examples]`, the signal of models that trained on none of the examples.
        reference_accuracy: Test accuracy of each reference.
        canary: Which examples were planted.
        view: The names of further readings of each example.
        reference_views: `[references, examples, views]`, those readings.
        original_views: `[models, examples, views]`, before unlearning.
        unlearned_views: The same after unlearning.
        original_accuracy: Test accuracy of each model before unlearning.
        small_role: Each example's role in one further run, in which a model served a small request.
        small_original: That model's signal before the small request.
        small_unlearned: Its signal afterwards.
        design: `few_trainings` if all models retain the same rows and a fair coin chose each role, and
            otherwise `many_shadows`. By default the first, if there are `reference` signals.
        checks: Rules that were judged on the models themselves, because signals cannot show them.
    """

    original: np.ndarray
    unlearned: np.ndarray
    role: np.ndarray
    signal: str = "score"
    retrained: np.ndarray | None = None
    example_id: np.ndarray | None = None
    label: np.ndarray | None = None
    group: np.ndarray | None = None
    original_probs: np.ndarray | None = None
    unlearned_probs: np.ndarray | None = None
    accuracy: np.ndarray | None = None
    retrained_accuracy: np.ndarray | None = None
    person: np.ndarray | None = None
    reference: np.ndarray | None = None
    reference_accuracy: np.ndarray | None = None
    canary: np.ndarray | None = None
    view: np.ndarray | None = None
    reference_views: np.ndarray | None = None
    original_views: np.ndarray | None = None
    unlearned_views: np.ndarray | None = None
    original_accuracy: np.ndarray | None = None
    small_role: np.ndarray | None = None
    small_original: np.ndarray | None = None
    small_unlearned: np.ndarray | None = None
    design: str = ""
    checks: tuple[Rule, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "signal", str(self.signal))
        if self.signal not in SIGNALS:
            raise unknown("signal", self.signal, SIGNALS)
        if not self.design:
            object.__setattr__(self, "design", MANY_SHADOWS if self.reference is None else FEW_TRAININGS)
        if self.design not in DESIGNS:
            raise unknown("design", self.design, DESIGNS)
        sizes: dict[str, int] = {}
        for name in AXES:
            if name in REQUIRED or getattr(self, name) is not None:
                array = as_array(name, getattr(self, name))
                check_shape(name, array, sizes)
                object.__setattr__(self, name, array)
        check_size(self.models, self.examples)
        self._check_values()

    @property
    def models(self) -> int:
        """The number of models."""
        return self.role.shape[0]

    @property
    def examples(self) -> int:
        """The number of examples."""
        return self.role.shape[1]

    def subset(
        self, *, models: ArrayLike | slice | None = None, examples: ArrayLike | slice | None = None
    ) -> "Evidence":
        """The evidence on some models and examples, each given as positions, a mask or a slice."""
        picks = {"m": models, "e": examples}
        arrays = self._arrays()
        for name in arrays:
            for position, axis in enumerate(AXES[name]):
                if picks.get(axis) is not None:
                    kept = positions(picks[axis], arrays[name].shape[position], AXIS_NAMES[axis])
                    arrays[name] = arrays[name].take(kept, axis=position)
        return replace(self, **arrays)

    def doing_nothing(self) -> "Evidence":
        """The evidence that a method would have left if it had returned every model unchanged."""
        return replace(
            self,
            unlearned=self.original,
            unlearned_probs=self.original_probs,
            unlearned_views=self.original_views,
            accuracy=self.original_accuracy,
            small_unlearned=self.small_original,
            checks=(),
        )

    def units(
        self, chosen: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The people among some examples, or else the examples, and what averages axis 1 over each."""
        if self.person is None:
            names = np.arange(self.examples) if self.example_id is None else self.example_id
            return names[chosen], np.asarray
        # People come in their order of appearance, not of their names, so that pseudonyms change no result.
        whose, names = pd.factorize(self.person[chosen])
        order = np.argsort(whose, kind="stable")
        _, starts, counts = np.unique(whose[order], return_index=True, return_counts=True)

        def mean(values: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(values.T[..., order, :], starts, -2, float) / counts[:, None]).T

        return names, mean

    def save(self, path: str | os.PathLike[str], *, names: bool = False) -> Path:
        """Write an `.npz` file, without pickle, and return its path. People get pseudonyms unless `names`."""
        file = Path(path)
        if file.suffix.lower() != ".npz":
            raise UlibError(f"Evidence is saved as NumPy arrays, so name the file {file.stem}.npz.")
        write_atomically(file, self.to_bytes(names=names))
        return file

    def to_bytes(self, *, names: bool = False) -> bytes:
        """The file that `save` writes."""
        arrays = self._arrays()
        if not names:
            arrays |= self._pseudonyms()
        buffer = io.BytesIO()
        checks = json.dumps([rule._replace(estimate=None)._asdict() for rule in self.checks])
        arrays |= {"signal": self.signal, "design": self.design, "checks": checks}
        np.savez_compressed(buffer, format=FORMAT, **arrays)
        return buffer.getvalue()

    @classmethod
    def load(cls, path: str | os.PathLike[str], **reading: Any) -> "Evidence":
        """Read an `.npz` file, or a table with the columns `model, example, role, original, unlearned`.

        A table takes the options of `ulib.data.read_table`.
        """
        file = Path(path).expanduser()
        if not file.is_file():
            raise UlibError(f"There is no file {file}. Give the path of an .npz file or a table.")
        if file.suffix.lower() in (".npz", ".npy"):
            return cls(**read_arrays(file))

        return cls(**arrays_from_table(read_table(file, **reading)))

    def __repr__(self) -> str:
        optional = [name for name in self._arrays() if name not in REQUIRED]
        extras = f", with {', '.join(optional)}" if optional else ""
        return f"Evidence({self.models} models × {self.examples} examples, signal {self.signal}{extras})"

    def _arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in AXES if getattr(self, name) is not None}

    def _pseudonyms(self) -> dict[str, np.ndarray]:
        """The arrays that may name people, numbered as a saved report numbers them."""
        pseudonyms = Pseudonyms(() if self.person is None else self.person)
        arrays = {}
        if self.person is not None:
            arrays["person"] = pseudonyms.of(self.person)
        if self.example_id is not None:
            arrays["example_id"] = np.array(pseudonyms.in_data(self.example_id))
        return arrays

    def _check_values(self) -> None:
        arrays = self._arrays()
        queried = (self.role == OUT) | (self.role == FORGET)
        for name, array in arrays.items():
            if AXES[name].startswith("me") and name != "role":
                missing = np.isnan(array).reshape(*self.role.shape, -1).any(axis=2) & queried
                if missing.any():
                    model, example = np.argwhere(missing)[0]
                    raise UlibError(
                        f"{name} is NaN for model {model}, example {example} ({missing.sum():,} such cells). "
                        "Give a cell without a measurement the role -1, and leave out models that diverged."
                    )
            if name.endswith(("_probs", "accuracy")) and ((array < -1e-3) | (array > 1 + 1e-3)).any():
                raise UlibError(f"{name} must hold fractions from 0 to 1, not logits or percentages.")
            if AXES[name].startswith("re") and (np.isnan(array).any() or not len(array)):
                raise UlibError(f"{name} has gaps. Every reference must be read on every example.")
            if name.startswith("small_") and np.isnan(array).any():
                raise UlibError(f"{name} has gaps. Read the model on every example.")
        together = [*_TOGETHER, ("view", "reference_views")] if "reference" in arrays else _TOGETHER
        for names in together:
            if 0 < len(arrays.keys() & names) < len(names):
                raise UlibError(f"Give {' and '.join(names)} together, or leave them out.")
        if self.signal == "log_prob" and (self.unlearned[queried] > 1e-3).any():
            raise UlibError(
                "A log_prob signal cannot be positive. If these are losses, store minus the loss."
            )
