"""All that an audit asks of a kind of model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from ulib.data.dataset import Dataset
from ulib.data.labelled_tables import row_number_columns
from ulib.errors import UlibError
from ulib.fleet import Compute, Fleet, Method, Readings, derive_seed
from ulib.fleet.caching import Reuse
from ulib.fleet.fleet import Rows
from ulib.fleet.jobs import Identity, Query, Trainer
from ulib.fleet.parts import fixed_weights
from ulib.fleet.rehearsal import Rehearsal, sample
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays
from ulib.report.verdict import Rule
from ulib.unlearning.catalogue import CONTROLS

Pair = tuple[Any, Any]  # inputs and labels, with one row of each for every example
_REHEARSED_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """The keywords of an audit that every kind of model takes. See `ulib.audit`."""

    clean_start: bool = False
    cache_key: Any = None


class Task:
    """A kind of model. Subclass it with `fit` and `read`, and give the class to an audit as `task=`.

    Data are pairs `(x, y)` of arrays or pandas objects, and an unlearning function receives such pairs.
    Labels that are not floats are classes. Override `hold` for data in another form, and `look` to give an
    audit more views.

    Attributes:
        signal: What `read` gives: a `logit`, a `log_prob` or any other `score`.
        kind: What messages call these models.
        methods: The built-in unlearning methods that suit these models, by name.
        option_type: A dataclass of the audit's keywords that this task uses. Any other is refused.
        options: Their values.
        factory: Builds an untrained model.
        data: Every example, numbered as the audit refers to them.
        people: Whose each example is, if the audit was given `group`.
        left_out: Rows that cannot be audited, such as empty texts.
        numbering: The columns that only number the rows. Rows that differ in no other are repeats.
    """

    signal = "score"
    kind = "a Task of your own"
    methods: ClassVar[Mapping[str, Method]] = CONTROLS
    option_type: ClassVar[type[TaskOptions]] = TaskOptions

    def __init__(self, factory: Any, parts: Mapping[str, Any], options: TaskOptions | None = None) -> None:
        self.factory = factory
        self.options: Any = options or self.option_type()
        self.notes: list[str] = []
        self.reuse = Reuse()
        self.people: np.ndarray | None = None
        self.left_out: np.ndarray = np.zeros(0, int)
        self.numbering: list[Any] = []
        self.data, self.sizes = self._join(parts)

    # What a kind of model defines.

    def hold(self, data: Any) -> Pair:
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

    def look(self, model: Any, examples: Pair, retained: Pair) -> Arrays:
        """Further views of the examples in which a trace could hide, by name, with one number each."""
        return {}

    def recipe(self, rows: int) -> str:
        """How a model is trained on this many examples, in words."""
        return f"{type(self).__name__}.fit"

    def suited(self, method: Method) -> Method:
        """`method` with any settings that these data dictate."""
        return method

    # The examples.

    @property
    def classifies(self) -> bool:
        """Whether each example has a class, whose probability the signal gives."""
        return self.signal == "logit" and self.data.y.ndim == 1 and bool(self.data.classes)

    @property
    def distinct(self) -> np.ndarray:
        """The rows that count. A repeat does not, unless it is known whose it is."""
        rows = self.data.distinct if self.people is None else np.arange(len(self.data))
        return np.setdiff1d(rows, self.left_out)

    def examples(self, rows: np.ndarray) -> Pair:
        """These rows of `x` as `hold` gave them, and of `y` as an array."""
        y = self._labels[self.data.y[rows].numpy()] if self.data.classes else self._y[rows]
        return self._x.take(rows, axis=0), y

    def with_added(self, x: Any, y: Any, people: Sequence[Any] | np.ndarray | None = None) -> Self:
        """This task with more examples after its own, which come in the form that `examples` gives.

        If it is known whose each row is, `people` says whose the new ones are.
        """
        if self.people is not None and (people is None or len(people) != len(y)):
            raise UlibError("These examples belong to people, so say whose each new one is.")
        task = self._holding(*_stacked(self.examples(np.arange(len(self.data))), (x, y)))
        if self.people is not None:
            task.people = np.concatenate([self.people, np.asarray(people)])
        return task

    def planted(self, rows: np.ndarray, seed: int) -> Self | None:
        """This task with canaries in `rows`, which only memory can get right; None if it has no such thing.

        Each gets a wrong label, drawn evenly from the other classes. A person's labels all move alike.
        """
        if len(present := self.data.y.unique()) < 2:
            return None
        shift = torch.from_numpy(np.random.default_rng(seed).integers(1, len(present), len(rows)))
        if self.people is not None:
            shift = shift[np.unique(self.people[rows], return_inverse=True)[1]]
        y = self.data.y.clone()
        task = copy.copy(self)
        y[rows] = present[(torch.searchsorted(present, y[rows]) + shift) % len(present)]
        task.data = replace(self.data, y=y)
        return task

    # The models.

    def fleet(
        self, rows: int, validation: np.ndarray, compute: Compute, *, stack: bool = True, private: Rows = ()
    ) -> Fleet:
        """What trains and unlearns this task's models, each on about `rows` examples.

        No model that trains on one of the `private` rows is stored.
        """
        return Fleet.of(
            self._trainer(rows, compute.device),
            compute,
            self.reuse,
            validation=validation,
            stack=None if stack else 1,
            cache_key=self.options.cache_key,
            private=private,
        )

    def read_model(
        self, model: Any, rows: np.ndarray, *, viewed: int = 0, retained: Rows = (), device: str = "cpu"
    ) -> Readings:
        """Read a model that already exists as a fleet reads its own. The model is not changed.

        The first `viewed` rows get the views too. Some views learn from the `retained` rows.
        """
        query = Query(rows, rows[:0], viewed)
        return _PairTrainer(self).read(model, query, np.asarray(retained, dtype=np.int64))

    def start_rules(self, rows: np.ndarray, device: str = "cpu") -> list[Rule]:
        """The rule that withholds PASS if models may know the data before they are trained.

        Even exact retraining would then remember, and no control would show it. Untrained models may be
        tried on `rows`.
        """
        doubt = None if self.options.clean_start else self._doubt_about_start(rows, device)
        measured = "declared clean" if self.options.clean_start else "no pretrained weights found"
        rule = Rule.check(
            "clean_start",
            "no pretrained weights, or clean_start=True",
            "pretrained weights" if doubt else measured,
            not doubt,
            f"{doubt} If those starting weights saw the audited data, even a retrained model remembers it, "
            "and this audit cannot tell."
            if doubt
            else "",
            asks="Does training start from weights that never saw the data?",
            remedy="If you know that the starting weights never saw the audited data, pass clean_start=True. "
            "Otherwise start from weights that did not.",
        )
        return [rule]

    def model_name(self) -> str:
        """What a report calls the factory's models."""
        return f"models of the class {type(_PairTrainer(self).build([0])).__name__}"

    def settings(self) -> dict[str, Any]:
        """The options that a report lists among its parameters."""
        return {"clean_start": self.options.clean_start}

    def _trainer(self, rows: int, device: str) -> Trainer:
        return _PairTrainer(self)

    def _doubt_about_start(self, rows: np.ndarray, device: str) -> str | None:
        """A sentence that says why the factory's models seem to be pretrained, if they do."""
        trainer = _PairTrainer(self)
        if not (fixed := fixed_weights(trainer.build([derive_seed(0)]), trainer.build([derive_seed(1)]))):
            return None
        return f"The factory's models start from the same weights whatever their seed, such as `{fixed[0]}`."

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        """The parts as one dataset, and their sizes."""
        pairs = [self.hold(part) for part in parts.values()]
        columns = [set(x) for x, _ in pairs if isinstance(x, pd.DataFrame)]
        if len(columns) == len(pairs) and (odd := set.union(*columns) - set.intersection(*columns)):
            raise UlibError(
                f"Only some of {', '.join(parts)} have the columns {[*odd]}. Give all the same ones."
            )
        self._x, self._y = _stacked(*pairs)
        self.numbering = row_number_columns(*(_as_table(x) for x, _ in pairs))
        categorical = self._y.ndim == 1 and self._y.dtype.kind != "f"
        self._labels = np.unique(self._y) if categorical else np.array([])
        return self._hashed(), [len(y) for _, y in pairs]

    def _holding(self, x: Any, y: Any) -> Self:
        """A copy of this task with these examples in place of all its own, and the same classes."""
        task = copy.copy(self)
        task._x, task._y = x, y
        task.data = task._hashed()
        return task

    def _content(self) -> pd.DataFrame:
        """The inputs as a table, in which two copies of a record are equal. So it has no row numbers."""
        table = _as_table(self._x).drop(columns=self.numbering)
        return table.astype({name: str for name, dtype in table.dtypes.items() if dtype.name == "object"})

    def _hashed(self) -> Dataset:
        """The examples as a `Dataset`, in which each input stands as its hash, and each class as a number."""
        y = self._y
        hashes = pd.util.hash_pandas_object(self._content(), index=False).to_numpy().astype(np.int64)
        numbers = pd.Index(self._labels).get_indexer(y) if len(self._labels) else np.zeros(len(y), np.int64)
        if (numbers < 0).any():
            raise UlibError(f"The label {y[numbers.argmin()]!r} is none of the data's classes.")
        classes = tuple(map(str, self._labels))
        return Dataset("data", torch.tensor(hashes)[:, None], torch.tensor(numbers), classes)


def _as_table(x: Any) -> pd.DataFrame:
    return x if isinstance(x, pd.DataFrame) else pd.DataFrame(np.reshape(x, (len(x), -1)))


def _stacked(*pairs: Pair) -> Pair:
    """The examples of each pair, one after another."""
    inputs, labels = zip(*pairs, strict=True)
    if torch.is_tensor(inputs[0]):
        x, y = ([torch.as_tensor(one).to(side[0].dtype) for one in side] for side in (inputs, labels))
        return torch.cat(x), torch.cat(y)
    if not all(isinstance(one, pd.DataFrame) for one in inputs):
        return np.concatenate(inputs), np.concatenate(labels)
    table = pd.concat(inputs, ignore_index=len(pairs) > 1)
    # pandas turns a column into text if its parts have different categories.
    categories = (
        inputs[0].select_dtypes("category").columns.difference(table.select_dtypes("category").columns)
    )
    return table.astype(dict.fromkeys(categories, "category")), np.concatenate(labels)


@dataclass(frozen=True)
class _PairTrainer:
    """A `Trainer` that works through a task's `fit`, `read` and `look`."""

    task: Task
    device = "cpu"

    @property
    def data(self) -> Dataset:
        return self.task.data

    def identify(self, validation: np.ndarray, compute: Compute) -> Identity:
        state = {name: value for name, value in vars(self.task).items() if name != "notes"}
        parts = type(self), type(self.task), state, self.build([0])
        rehearsal = Rehearsal(_rehearse, sample(self.data, validation, _REHEARSED_ROWS))
        return Identity(type(self.task).__name__, parts, rehearsal)

    @property
    def reader(self) -> None:
        """The task's code is in the key of the training already."""

    def resident(self) -> Self:
        return self

    def build(self, seeds: Sequence[int]) -> Any:
        with seeded(seeds[0]):
            return self.task.factory()

    def examples(self, rows: Sequence[np.ndarray], seeds: Sequence[int], training: bool = True) -> Pair:
        return self.task.examples(rows[0])

    def fit(self, model: Any, examples: Pair, seed: int) -> Any:
        trained = self.task.fit(model, *examples, seed)
        return model if trained is None else trained

    def read(self, model: Any, query: Query, retained: np.ndarray) -> Readings:
        task, views = self.task, {}
        found = task.read(model, *task.examples(query.rows))
        if query.viewed:
            views = task.look(model, task.examples(query.rows[: query.viewed]), task.examples(retained))
        return Readings.of(found, views)


def _rehearse(trainer: _PairTrainer, rows: np.ndarray) -> Any:
    """The signals of two small models. An untrained one cannot be read, so it is these that must differ."""
    signals = []
    for part in (rows, rows[::2]):
        with seeded(0):
            model = trainer.fit(trainer.build([0]), trainer.task.examples(part), 0)
            signals.append(trainer.read(model, Query(rows, rows[:0]), part).signal)
    return None if np.array_equal(signals[0], signals[1], equal_nan=True) else signals
