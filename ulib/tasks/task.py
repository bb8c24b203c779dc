"""All that an audit asks of a kind of model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from ulib.data.dataset import Dataset
from ulib.errors import UlibError
from ulib.fleet import Compute, Method
from ulib.fleet.caching import Reuse
from ulib.fleet.store import Arrays
from ulib.report.verdict import Rule
from ulib.tasks.plain_fleet import PlainFleet, read_signal, read_views
from ulib.unlearning.catalogue import CONTROLS


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of an audit that concern the model and its data. See `ulib.audit`."""

    train: Callable[..., Any] | None = None
    epochs: int | None = None
    lr: float | None = None
    batch_size: int = 64
    augment: bool = False
    classes: Sequence[Any] | None = None
    clean_start: bool = False
    cache_key: Any = None
    tokenizer: Any = None
    template: str | None = None
    system: str | None = None
    window: int | None = None


class Task:
    """A kind of model. Subclass it with `fit` and `read`, and give the class to an audit as `task=`.

    Data are pairs `(x, y)` of arrays or pandas objects, and an unlearning function receives such pairs.
    Labels that are not floats are classes. Override `hold` for data in another form, and `look` to give the
    audit of few trainings more views.

    Attributes:
        signal: What `read` gives: a `logit`, a `log_prob` or any other `score`.
        methods: The built-in unlearning methods that suit these models, by name.
        factory: Builds an untrained model.
        data: Every example, numbered as the audit refers to them.
        people: Whose each example is, if the audit was given `group`.
    """

    signal = "score"
    methods: ClassVar[Mapping[str, Method]] = CONTROLS

    def __init__(self, factory: Any, parts: Mapping[str, Any], options: Options | None = None) -> None:
        self.factory, self.options = factory, options or Options()
        self.notes: list[str] = []
        self.reuse = Reuse()
        self.people: np.ndarray | None = None
        self.data, self.sizes = self._join(parts)

    @property
    def distinct(self) -> np.ndarray:
        """The rows that count. A repeat does not, unless it is known whose it is."""
        return self.data.distinct if self.people is None else np.arange(len(self.data))

    def hold(self, data: Any) -> tuple[Any, Any]:
        """One of the user's collections of examples, as `(x, y)`."""
        if not isinstance(data, tuple | list) or len(data) != 2 or len(data[0]) != len(data[1]):
            raise UlibError("Give the examples as a pair (x, y), with one row of each for every example.")
        return data[0], data[1]

    def fit(self, model: Any, x: Any, y: Any, seed: int) -> Any:
        """Train an untrained `model`, and return it."""
        raise NotImplementedError

    def read(self, model: Any, x: Any, y: Any) -> Arrays:
        """For each example its `signal`, higher the surer the model is of it, and `correct`, from 0 to 1."""
        raise NotImplementedError

    def look(self, model: Any, examples: tuple[Any, Any], retained: tuple[Any, Any]) -> Arrays:
        """Further views of the examples in which a trace could hide, by name, with one number each."""
        return {}

    def examples(self, rows: np.ndarray) -> tuple[Any, Any]:
        """These rows of `x` as `hold` gave them, and of `y` as an array."""
        y = self._labels[self.data.y[rows].numpy()] if self.data.classes else self._y[rows]
        return self._x.take(rows, axis=0), y

    def planted(self, rows: np.ndarray, seed: int) -> Self | None:
        """This task with canaries in `rows`, which only memory can get right; None if it has no such thing.

        Each gets a wrong label, drawn evenly from the other classes. A person's labels all move alike.
        """
        if len(present := self.data.y.unique()) < 2:
            return None
        shift = torch.from_numpy(np.random.default_rng(seed).integers(1, len(present), len(rows)))
        if self.people is not None:
            shift = shift[np.unique(self.people[rows], return_inverse=True)[1]]
        y, task = self.data.y.clone(), copy.copy(self)
        y[rows] = present[(torch.searchsorted(present, y[rows]) + shift) % len(present)]
        task.data = replace(self.data, y=y)
        return task

    def suited(self, method: Method) -> Method:
        """`method` with any settings that these data dictate."""
        return method

    def fleet(self, rows: int, validation: np.ndarray, compute: Compute, *, stack: bool = True) -> Any:
        """What trains and unlearns this task's models, each on about `rows` examples."""
        if self.options.augment:
            raise UlibError("augment is for PyTorch models of images. Turn it off, or augment inside `fit`.")
        return self.reuse.follow(PlainFleet(self, validation, compute))

    def reader(self, *, views: int = 0) -> Any:
        """What `fleet().observe` reads from each model, with further views of the first `views` rows."""
        return partial(read_views, views) if views else read_signal

    def reading(self, model: Any, rows: np.ndarray, device: str) -> Arrays:
        """`read` of a model that the user trained."""
        return self.read(model, *self.examples(rows))

    def recipe(self, rows: int) -> str:
        """How a model is trained on this many examples, in words."""
        return f"{type(self).__name__}.fit"

    def check_start(self, rows: np.ndarray, device: str) -> tuple[list[Rule], dict[str, float]]:
        """Rules that withhold PASS if untrained models already know `rows`, and what was measured."""
        return [], {}

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        """The parts as one dataset, and their sizes. Here each input stands in it as its hash."""
        inputs, labels = zip(*map(self.hold, parts.values()), strict=True)
        tables = all(isinstance(part, pd.DataFrame) for part in inputs)
        if tables and (odd := {*inputs[0]}.union(*inputs[1:]) - {*inputs[0]}.intersection(*inputs[1:])):
            raise UlibError(
                f"Only some of {', '.join(parts)} have the columns {[*odd]}. Give all the same ones."
            )
        self._x = pd.concat(inputs, ignore_index=len(parts) > 1) if tables else np.concatenate(inputs)
        self._y = y = np.concatenate(labels)
        flat = self._x if tables else pd.DataFrame(self._x.reshape(len(y), -1))
        hashes = torch.tensor(pd.util.hash_pandas_object(flat, index=False).to_numpy().astype(np.int64))
        categorical = y.ndim == 1 and y.dtype.kind != "f"
        self._labels, numbers = np.unique(y, return_inverse=True) if categorical else ([], [0] * len(y))
        data = Dataset("data", hashes[:, None], torch.tensor(numbers), tuple(map(str, self._labels)))
        return data, [len(part) for part in labels]
