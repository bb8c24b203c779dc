"""The values that made-up people are put together from. None is taken from any one real person."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ulib.data.texts import is_texts
from ulib.membership.made_up.form import NoGenerator

LEVELS = 256  # so that a code is one byte
NUMBER, CATEGORY, WORDS = "number", "category", "words"
_MOST_CODED_NUMBERS = 12  # a column with no more distinct numbers is taken to hold categories
_TEXT_WORDS, _FEWEST_WORDS, _MOST_WORDS = 10, 50, 1000
_TEXTS_READ = 20_000
_NUMBER_WEIGHT = 0.6  # two random numbers then differ about as much as two categories do
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


@dataclass(frozen=True, eq=False)
class Codebook:
    """The possible values of each column. A made-up row is a code: one byte for each value or word in it.

    Attributes:
        levels: 256 values for each column, in the column's own type. Numbers are in ascending order. Byte
            `k` of a text picks the level that the text's word `k` is taken from.
        kinds: For each column, `number`, `category` or `words`.
    """

    levels: pd.DataFrame
    kinds: tuple[str, ...]

    @classmethod
    def fit(cls, table: pd.DataFrame, people: np.ndarray, rng: np.random.Generator, *, prose: bool) -> Self:
        """`people` numbers whose each row is. With `prose`, the table holds a language model's texts."""
        if table.columns.has_duplicates:
            raise NoGenerator("Two columns have the same name. Give each a name of its own.")
        levels, kinds = {}, []
        for name, column in table.items():
            # Another column, such as the source of each text, keeps its usual values.
            holds_the_text = prose and not is_texts(table.drop(columns=[name]))
            kind, values = _column_levels(column, people, rng, holds_the_text)
            levels[name] = pd.Series(values, dtype=column.dtype)
            kinds.append(kind)
        return cls(pd.DataFrame(levels), tuple(kinds))

    @cached_property
    def columns(self) -> np.ndarray:
        """The column that each byte of a code belongs to."""
        widths = [
            len(self.levels.iat[0, column].split()) if kind == WORDS else 1
            for column, kind in enumerate(self.kinds)
        ]
        return np.repeat(np.arange(len(self.kinds)), widths)

    @cached_property
    def choices(self) -> np.ndarray:
        """How many different values each byte of a code can give."""
        return self.levels.nunique(dropna=False).to_numpy()[self.columns]

    @cached_property
    def is_number(self) -> np.ndarray:
        """Whether each byte of a code stands for a number, so that close bytes give close values."""
        return np.array(self.kinds)[self.columns] == NUMBER

    def decode(self, codes: np.ndarray) -> pd.DataFrame:
        table = {}
        for column, (name, levels) in enumerate(self.levels.items()):
            own = codes[:, self.columns == column]
            if self.kinds[column] == WORDS:
                words = np.array([level.split() for level in levels])[own, np.arange(own.shape[1])]
                table[name] = pd.Series([" ".join(text) for text in words], dtype=levels.dtype)
            else:
                table[name] = pd.Series(levels.array.take(own[:, 0]), dtype=levels.dtype)
        return pd.DataFrame(table)

    def features(self, table: pd.DataFrame) -> np.ndarray:
        """Real or made-up rows as vectors, in which similar rows lie close together."""
        from sklearn.feature_extraction.text import CountVectorizer

        blocks = []
        for kind, (name, levels) in zip(self.kinds, self.levels.items(), strict=True):
            if kind == NUMBER:
                usual = _as_numbers(levels)
                values = _as_numbers(table[name])
                scaled = np.nan_to_num((values - usual.mean()) / (usual.std() or 1)).clip(-3, 3)
                blocks.append(_NUMBER_WEIGHT * scaled[:, None])
            elif kind == CATEGORY:
                categories = pd.Index(levels.dropna().unique())
                blocks.append(categories.get_indexer(table[name])[:, None] == np.arange(len(categories)))
            else:
                vocabulary = sorted(set(" ".join(levels).split()))
                counter = CountVectorizer(vocabulary=vocabulary, binary=True, dtype=np.uint8)
                blocks.append(counter.transform(table[name].fillna("").astype(str)).toarray())
        return np.hstack(blocks, dtype=np.float32)


def common_values(values: pd.Series, people: np.ndarray) -> pd.Series:
    """The values that so many people share that they point to nobody: 20, or 5 in a small table."""
    enough = np.clip((people.max() + 1) // 50, 5, 20)
    numbers, distinct = pd.factorize(values)
    held = np.unique((numbers * (people.max() + 1) + people)[numbers >= 0]) // (people.max() + 1)
    return pd.Series(distinct[np.bincount(held, minlength=len(distinct)) >= enough], dtype=values.dtype)


def number_levels(column: pd.Series) -> pd.Series:
    """Numbers or dates over the column's usual range, rounded as the column is.

    They crowd towards the ends of the range, which sets made-up people further apart.
    """
    values = _as_numbers(column)
    values = values[np.isfinite(values)]
    lowest, highest = np.quantile(values, [0.005, 0.995])
    low = max(values.mean() - 2 * values.std(), lowest)
    high = min(values.mean() + 2 * values.std(), highest)
    levels = (low + high) / 2 - 0.49 * (high - low) * np.cos(np.linspace(0, np.pi, LEVELS))
    if column.dtype.kind in "mM":
        levels = (levels / 86_400).round() * 86_400 if not (values % 86_400).any() else levels.round()
        return (_origin(column) + pd.to_timedelta(pd.Series(levels), unit="s")).astype(column.dtype)
    for decimals in range(5):
        if np.allclose(values.round(decimals), values, rtol=1e-7, atol=0):
            return pd.Series(levels.round(decimals)).astype(column.dtype)
    return pd.Series(levels).astype(column.dtype)


def _column_levels(
    column: pd.Series, people: np.ndarray, rng: np.random.Generator, prose: bool
) -> tuple[str, pd.Series | list]:
    present = column.dropna()
    if len(present) and not pd.api.types.is_scalar(present.iloc[0]):
        raise NoGenerator(
            f"Cannot make up values for the column {column.name!r}, which holds a "
            f"{type(present.iloc[0]).__name__} in each row. Give numbers, dates, categories or texts."
        )
    is_text = len(present) and pd.api.types.infer_dtype(present) == "string"
    is_number = column.dtype.kind in "iufmM"
    if is_text and prose:
        return WORDS, _word_levels(column, people, _TEXT_WORDS, rng)
    if _counts_rows(column):  # an id in the real range would be some real person's
        return CATEGORY, [int(column.max()) + 1 + level for level in range(LEVELS)]
    if is_number and present.nunique() > _MOST_CODED_NUMBERS:
        return NUMBER, number_levels(column)
    common = common_values(column, people)
    if is_text and present.isin(common).mean() < 0.2:
        length = present.iloc[:_TEXTS_READ].str.split().str.len().median()
        return WORDS, _word_levels(column, people, int(np.clip(length, 1, _TEXT_WORDS)), rng)
    if len(common):
        return CATEGORY, common.take(np.resize(rng.permutation(len(common)), LEVELS)).tolist()
    if is_number and len(present):
        return NUMBER, number_levels(column)
    return CATEGORY, [None] * LEVELS


def _word_levels(column: pd.Series, people: np.ndarray, length: int, rng: np.random.Generator) -> list[str]:
    """Common words, but no capitalised ones, which may be names. If there are too few, invented words."""
    texts = column.iloc[:_TEXTS_READ].dropna()
    words = texts.map(re.compile(r"\b[^\W\d_]{3,20}\b").findall).explode().dropna()
    vocabulary = (
        [word for word in common_values(words, people[words.index]) if word.islower()] if len(words) else []
    )
    if len(vocabulary) < _FEWEST_WORDS:
        vocabulary = ["".join(parts) for parts in rng.choice(_SYLLABLES, (_MOST_WORDS, 3))]
    chosen = rng.permutation(vocabulary)[:_MOST_WORDS]
    return [" ".join(text) for text in rng.choice(chosen, (LEVELS, length))]


def _counts_rows(column: pd.Series) -> bool:
    if column.dtype.kind not in "iu" or column.dtype.itemsize < 4 or len(column) < LEVELS:
        return False
    return column.is_unique and column.max() - column.min() < 2 * len(column)


def _as_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM":
        column = (column - _origin(column)).dt.total_seconds()
    return column.to_numpy(dtype=float, na_value=np.nan)


def _origin(column: pd.Series) -> pd.Timestamp | pd.Timedelta:
    return pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
