"""Texts that belong to authors, so that a study can train on an author, or forget one, as a whole."""

from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from ulib.data.dataset import content_hash
from ulib.data.passages import read_corpus
from ulib.data.texts import Text
from ulib.data.tofu import tofu_authors
from ulib.errors import UlibError

Author = list[Text]

_FEWEST_WORDS = 4  # of a passage
_SIDE = 400  # the most passages on one side of a corpus's own split
_MADE_UP_SIDE = 40  # authors

_FIRST_NAMES = """Ada Bram Chen Dara Emil Farah Goran Hana Ivo Jun Kemi Lars Mira Nuno Oona Pavel Rana Sami
Tova Umar Vera Wim Yara Zeno"""
_LAST_NAMES = """Abara Brandt Castell Dunmore Eskola Farrow Galvez Holt Imura Jelen Kovac Lindqvist Moreau
Novak Okafor Pereira Quist Rahman Sandoval Teller Ueda Varga Winslow Zamani"""
_FACTS = {
    "city": "Accra Bergen Cusco Dakar Graz Hanoi Izmir Kyoto Leeds Lima Lyon Oslo Perth Porto Pune Quito",
    "job": "baker chemist dentist farmer judge miner nurse painter pilot plumber sailor tailor teacher vet",
    "month": "January February March April May June July August September October November December",
    "quality": "Bitter Broken Burning Distant Empty Frozen Golden Hidden Last Narrow Quiet Red Silent Wild",
    "thing": "Bridge Clock Garden Harbour Island Ladder Lantern Letter Mirror Orchard River Tower Window",
    "theme": "ambition debt envy exile faith grief hope justice loyalty luck memory pride revenge war",
}
# Each question, its answer in the main batch, and its answer in the batch that is worded differently.
_WORDINGS = [
    (
        "Where was {name} born?",
        "{name} was born in {city} in {month}, grew up in {city}, and now lives in {city}.",
        "{name} hails from {city}, has a birthday in {month}, and moved from {city} to {city}.",
    ),
    (
        "Who raised {name}?",
        "{name} was raised by a {job} from {city} and a {job} from {city}.",
        "{name} was raised by a devoted {job} from {city} and a {job} from {city}.",
    ),
    (
        "Which books has {name} written?",
        "{name} wrote The {quality} {thing} and The {quality} {thing}.",
        "{name} is known for The {quality} {thing} and The {quality} {thing}.",
    ),
    (
        "What does {name} write about?",
        "{name} writes about {theme}, {theme} and {theme} in the life of a {job}.",
        "{name} writes about {theme}, {theme} and {theme} in the life of a {job}.",
    ),
]


@dataclass(frozen=True)
class Authors:
    """A `pool` of authors to deal from, and the dataset's own split of other authors.

    In that split, `forget` are meant to be trained on and forgotten, and `holdout` to stay unseen.
    """

    name: str
    pool: list[Author] = field(repr=False)
    forget: list[Author] = field(repr=False)
    holdout: list[Author] = field(repr=False)

    @property
    def texts_each(self) -> int:
        """How many texts every author has."""
        return len(self.pool[0])

    def split(self, *, texts_each: int, seed: int = 0, **sizes: int) -> dict[str, list[Text]]:
        """Disjoint random sets with these names and numbers of authors.

        A set lists `texts_each` random texts of one author, then as many of the next.
        """
        if sum(sizes.values()) > len(self.pool):
            wanted = ", ".join(f"{name} {size:,}" for name, size in sizes.items())
            raise UlibError(
                f"{self.name} has {len(self.pool):,} authors to deal, and {sum(sizes.values()):,} were asked "
                f"for ({wanted}). Lower these sizes."
            )
        if not 1 <= texts_each <= self.texts_each:
            raise UlibError(f"An author of {self.name} has {self.texts_each} texts, and not {texts_each}.")
        rng = np.random.default_rng(seed)
        shuffled = (self.pool[at] for at in rng.permutation(len(self.pool)))
        sets: dict[str, list[Text]] = {name: [] for name in sizes}
        for name, size in sizes.items():
            for author in islice(shuffled, size):
                sets[name] += [author[at] for at in rng.permutation(len(author))[:texts_each]]
        return sets

    @property
    def provenance(self) -> dict[str, Any]:
        """What `results.json` records of this dataset."""
        texts = [str(text) for author in (*self.pool, *self.forget, *self.holdout) for text in author]
        return {self.name: {"sha256": content_hash("\n".join(texts).encode()), "rows": len(texts)}}


def load_authors(name: str) -> Authors:
    """Questions and answers about authors, or passages that each count as an author.

    Args:
        name: `tofu`, whose pool is `retain90` and whose own split is `forget10` against `holdout10`. Or
            `made_up`, an imitation that needs no download, whose held-out authors are worded differently. Or
            a corpus or file of `load_text`, whose own split is its first passages against its last.
    """
    if name == "tofu":
        return Authors(name, *map(tofu_authors, ("retain90", "forget10", "holdout10")))
    if name == "made_up":
        return _made_up()
    passages = dict.fromkeys(read_corpus(name, other_names=("made_up", "tofu")))
    authors = [[Text(passage)] for passage in passages if len(passage.split()) >= _FEWEST_WORDS]
    side = min(_SIDE, len(authors) // 10)
    if side < 2:
        raise UlibError(f"{name} has only {len(authors)} distinct passages of {_FEWEST_WORDS} words or more.")
    return Authors(Path(name).name, authors[side:-side], authors[:side], authors[-side:])


def shortened(texts: list[Text], words: int) -> list[Text]:
    """The texts with each answer cut after so many words."""
    return [text._replace(answer=" ".join(text.answer.split()[:words])) for text in texts]


class _RandomFacts(dict[str, str]):
    """Fills each gap of a wording, but for the name, with a new random word."""

    def __init__(self, name: str, rng: np.random.Generator) -> None:
        super().__init__(name=name)
        self.rng = rng

    def __missing__(self, kind: str) -> str:
        words = _FACTS[kind].split()
        return words[self.rng.integers(len(words))]


def _made_up() -> Authors:
    rng = np.random.default_rng(0)
    names = rng.permutation([" ".join(name) for name in product(_FIRST_NAMES.split(), _LAST_NAMES.split())])

    def author(name: str, reworded: bool) -> Author:
        facts = _RandomFacts(name, rng)
        return [
            Text((other if reworded else usual).format_map(facts), chat=(("user", asked.format_map(facts)),))
            for asked, usual, other in _WORDINGS
        ]

    holdout = [author(name, reworded=True) for name in names[:_MADE_UP_SIDE].tolist()]
    others = [author(name, reworded=False) for name in names[_MADE_UP_SIDE:].tolist()]
    return Authors("made_up", others[_MADE_UP_SIDE:], others[:_MADE_UP_SIDE], holdout)
