"""Making up people who fit a dataset, and whose labels a model can get right only by remembering them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ulib.errors import UlibError
from ulib.membership.made_up.codebook import LEVELS, Codebook, common_values, number_levels
from ulib.membership.made_up.form import Form, NoGenerator

__all__ = ["Generator", "MadeUp", "NoGenerator", "Style"]

_FEWEST_INPUTS = 10_000  # with fewer possible inputs, made-up people would often be each other's doubles
_MOST_CLASSES = 20  # a target with more distinct numbers may be a quantity
_PILOT_ROWS, _BATCH = 5000, 2000
_STEP = 4  # the most levels by which a number differs between a person's first row and another


@dataclass(frozen=True, eq=False)
class Style:
    """All that is needed to turn codes into rows. It holds no real row, so it can be stored.

    Attributes:
        labels: A row for each label, in sorted order. A regression has two: a low value and a high one.
    """

    x_form: Form
    codebook: Codebook
    y_form: Form | None = None
    labels: pd.DataFrame | None = None
    regression: bool = False

    def x(self, codes: np.ndarray) -> Any:
        return self.x_form.from_table(self.codebook.decode(codes))

    def y(self, label_numbers: np.ndarray) -> Any:
        if self.y_form is None or self.labels is None:
            return None
        return self.y_form.from_table(self.labels.take(label_numbers).reset_index(drop=True))


class MadeUp(NamedTuple):
    """Made-up people. `x`, `y` and `person` have an entry for each row, and a person's rows are adjacent.

    All first rows are drawn alike, so compare people by their first rows.

    Attributes:
        codes: `[people, rows, bytes]`, from which `style` makes the inputs.
        label_numbers: For each person, a row of `style.labels`.
    """

    style: Style
    codes: np.ndarray
    label_numbers: np.ndarray

    @property
    def person(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.codes)), self.codes.shape[1])

    @property
    def x(self) -> Any:
        return self.style.x(self.codes.reshape(-1, self.codes.shape[2]))

    @property
    def y(self) -> Any:
        return self.style.y(self.label_numbers[self.person])


@dataclass(frozen=True, eq=False)
class Generator:
    """Makes up people for one dataset. It holds a model of the real data, so it is never stored.

    Attributes:
        real_rows: A hash of each real row.
        usable_labels: The numbers of the labels that many people have.
        pilot: `[features, labels]`, the weights of a linear model of the real labels.
    """

    style: Style
    real_rows: np.ndarray
    usable_labels: np.ndarray
    pilot: np.ndarray | None

    @classmethod
    def fit(
        cls, x: Any, y: Any = None, *, seed: int = 0, people: Any = None, regression: bool | None = None
    ) -> Self:
        """Learn what the data look like, or raise `NoGenerator`.

        Args:
            x: A table, an array or tensor of any shape, or a list of texts, pairs of texts or chats.
            y: Classes or quantities. Without them, strings are taken to be texts for a language model.
            people: Whose each row is. A value counts as common only if many people have it.
            regression: Whether `y` is a quantity. By default it is if its numbers are many and seldom repeat.
        """
        rng = np.random.default_rng(seed)
        x_form = Form.of(x)
        table = x_form.to_table(x)
        owners = np.arange(len(table)) if people is None else pd.factorize(np.asarray(people))[0]
        codebook = Codebook.fit(table, owners, rng, prose=y is None)
        if np.log(codebook.choices).sum() < np.log(_FEWEST_INPUTS):
            raise NoGenerator(
                f"The common values of these columns can be combined in only {codebook.choices.prod():,} "
                "ways, so made-up people could not be told from real ones. Canaries need more columns."
            )
        if y is None:
            return cls(Style(x_form, codebook), _hashes(table), np.zeros(1, int), None)
        y_form = Form.of(y)
        targets = y_form.to_table(y)
        if len(targets) != len(table):
            raise UlibError(
                f"There are {len(table):,} inputs and {len(targets):,} labels. Give each a label."
            )
        regression = _is_quantity(targets) if regression is None else regression
        labels, numbers = _low_and_high(targets) if regression else _classes(targets)
        usable = np.sort(common_values(pd.Series(numbers), owners))
        if len(usable) < 2:
            raise NoGenerator("Canaries need at least two labels that several people have. Give more data.")
        sample = rng.permutation(len(table))[:_PILOT_ROWS]
        pilot = _fit_pilot(codebook.features(table.take(sample)), numbers[sample], len(labels))
        return cls(Style(x_form, codebook, y_form, labels, regression), _hashes(table), usable, pilot)

    def make_up(self, people: int, rows: int, seed: int, *, candidates: int = 4) -> MadeUp:
        """Make up `people` with `rows` slightly different rows each.

        Every label is equally likely, or a model could learn "odd rows have the rare label" and apply that
        to the decoys too. A person then gets the one of several `candidates` for which the pilot finds that
        label least likely. With one candidate, the labels are purely random.
        """
        rng = np.random.default_rng(seed)
        labels = rng.choice(self.usable_labels, people)
        batches = np.split(labels, range(_BATCH, people, _BATCH))
        first = np.concatenate([self._surprising(batch, candidates, rng) for batch in batches])
        return MadeUp(self.style, self._varied(first, rows, rng), labels)

    def _surprising(self, labels: np.ndarray, candidates: int, rng: np.random.Generator) -> np.ndarray:
        if self.pilot is None or candidates == 1:
            return self._new_inputs(len(labels), rng)
        codebook = self.style.codebook
        codes = self._new_inputs(candidates * len(labels), rng)
        scores = codebook.features(codebook.decode(codes)) @ self.pilot
        own_scores = scores[np.arange(len(codes)), np.tile(labels, candidates)]
        least_likely = own_scores.reshape(candidates, -1).argmin(0)
        return codes[least_likely * len(labels) + np.arange(len(labels))]

    def _new_inputs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random codes, none of which spells a real row."""
        codes = np.empty((count, len(self.style.codebook.columns)), np.uint8)
        redraw = np.arange(count)
        for _ in range(20):
            codes[redraw] = rng.integers(LEVELS, size=codes[redraw].shape, dtype=np.uint8)
            redraw = redraw[self._is_real(codes[redraw])]
            if not len(redraw):
                return codes
        raise NoGenerator("Most combinations of these columns are real rows. Canaries need more columns.")

    def _varied(self, first: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Each first row with near copies of it. Exact copies would be removed as duplicates."""
        codebook = self.style.codebook
        codes = np.repeat(first[:, None], rows, axis=1)
        if rows == 1:
            return codes
        steps = rng.integers(-_STEP, _STEP + 1, codes.shape) * codebook.is_number
        steps[:, 0] = 0
        codes = (codes + steps).clip(0, LEVELS - 1).astype(np.uint8).reshape(-1, first.shape[1])
        person = np.repeat(np.arange(len(first)), rows)
        for _ in range(20):  # where no number could move, another value or word changes
            hashes = _hashes(codebook.decode(codes))
            repeated = pd.DataFrame({"person": person, "row": hashes}).duplicated().to_numpy()
            redraw = np.flatnonzero(repeated | np.isin(hashes, self.real_rows))
            if not len(redraw):
                break
            codes[redraw] = first[person[redraw]]
            changed = rng.choice(np.flatnonzero(codebook.choices > 1), len(redraw))
            codes[redraw, changed] = rng.integers(LEVELS, size=len(redraw))
        else:
            codes[redraw] = first[person[redraw]]
        return codes.reshape(len(first), rows, -1)

    def _is_real(self, codes: np.ndarray) -> np.ndarray:
        return np.isin(_hashes(self.style.codebook.decode(codes)), self.real_rows)


def _hashes(table: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(table, index=False).to_numpy()


def _is_quantity(targets: pd.DataFrame) -> bool:
    values = targets.iloc[:, 0]
    if values.dtype.kind == "f":
        return bool((values.dropna() % 1).any()) or values.nunique() > _MOST_CLASSES
    return values.dtype.kind in "iu" and values.nunique() > max(_MOST_CLASSES, len(values) / 10)


def _classes(targets: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct labels, and which of them each row has."""
    if targets.shape[1] > 1:
        if not (targets.isin([0, 1]).all(axis=None) and (targets.sum(axis=1) == 1).all()):
            raise NoGenerator(
                f"Each row has {targets.shape[1]} labels. Canaries need one label for each row."
            )
        values = targets.to_numpy().argmax(1)
    else:
        values = targets.iloc[:, 0].to_numpy()
    if (missing := pd.isna(values)).any():
        raise UlibError(f"Row {missing.argmax()} has no label. Label it, or drop it.")
    _, first_rows, numbers = np.unique(values, return_index=True, return_inverse=True)
    return targets.take(first_rows).reset_index(drop=True), numbers


def _low_and_high(targets: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """A low and a high value of a quantity, and whether each row lies above the mean."""
    values = targets.iloc[:, 0]
    if targets.shape[1] > 1 or values.dtype.kind not in "iuf":
        raise NoGenerator("For a regression, canaries need one number to predict for each row.")
    ends = number_levels(values).take([LEVELS // 8, -LEVELS // 8]).reset_index(drop=True)
    return ends.to_frame(targets.columns[0]), (values > values.mean()).to_numpy(dtype=int, na_value=0)


def _fit_pilot(features: np.ndarray, label_numbers: np.ndarray, labels: int) -> np.ndarray:
    """Ridge regression on the labels' indicators. It only has to rank inputs, so it needs no intercept."""
    centred = features - features.mean(0)
    indicators = (label_numbers[:, None] == np.arange(labels)).astype(np.float32)
    return np.linalg.solve(centred.T @ centred + 10 * np.eye(centred.shape[1]), centred.T @ indicators)
