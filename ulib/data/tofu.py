"""The files of the TOFU benchmark (Maini et al., 2024): questions about made-up authors."""

import os
from pathlib import Path
from typing import NamedTuple

from ulib.data.sources import HUB, Source, fetch
from ulib.data.texts import Text, read_texts
from ulib.errors import UlibError, unknown

QUESTIONS_AN_AUTHOR = 20
_BENCHMARKS = {f"tofu:forget{percent}": percent for percent in ("01", "05", "10")}
_ADDRESS = f"{HUB}/locuslab/TOFU"
_COPY = f"{_ADDRESS}/resolve/324592d84ae4f482ac7249b9285c2ecdb53e3a68"
_CHECKSUMS = {
    "retain90": "debcf019c41db7b30b62ca6ad41fd8a4bcd29a5b321c21d2961974e308dfca55",
    "forget10": "0044c8c2e70a38be93f62ec6cb1c1cc2a1f55a8df2fb549a4da2da8dde9d92f6",
    "holdout10": "efec32c7a7f66bfefaa90b8a4cc583296b0bbf882495db61076dec2d6edf44dd",
}


class Tofu(NamedTuple):
    """Every set but `holdout` comes with wrong answers. `retain` is a sample of the retained authors."""

    forget: list[Text]
    holdout: list[Text]
    retain: list[Text]
    real_authors: list[Text]
    world_facts: list[Text]

    def parts(self) -> dict[str, list[Text]]:
        """The three sets of an audit, which needs no wrong answers."""
        sets = {"forget": self.forget, "retain": self.retain, "unseen": self.holdout}
        return {name: [text._replace(paraphrase="", wrong=()) for text in sets[name]] for name in sets}


def load_tofu(benchmark: str, folder: str | os.PathLike[str] | None) -> Tofu:
    if benchmark not in _BENCHMARKS:
        raise unknown("benchmark", benchmark, _BENCHMARKS)
    percent = _BENCHMARKS[benchmark]
    names = {name: f"{name}_perturbed.json" for name in Tofu._fields}
    names |= {"forget": f"forget{percent}_perturbed.json", "holdout": f"holdout{percent}.json"}
    missing = [name for name in names.values() if not (folder and Path(folder, name).expanduser().is_file())]
    if missing or not folder:
        raise UlibError(
            f"{benchmark} needs a folder, given as `data`, that also holds {', '.join(missing)}. The files "
            f"are at {_ADDRESS}."
        )
    sets = {part: read_texts(Path(folder, name), name) for part, name in names.items()}
    for part, texts in sets.items():
        if not all(text.chat and text.answer.strip() and (text.wrong or part == "holdout") for text in texts):
            raise UlibError(
                f"A row of {names[part]} lacks a question or its answers. Get it from {_ADDRESS}."
            )
    return Tofu(**sets)


def tofu_authors(split: str) -> list[list[Text]]:
    """Each author's questions in the file `retain90`, `forget10` or `holdout10`."""

    def read(path: Path) -> list[list[Text]]:
        try:
            texts = read_texts(path, path.name)
        except UlibError as error:
            raise ValueError(error) from error
        if len(texts) % QUESTIONS_AN_AUTHOR or not all(text.chat and text.answer.strip() for text in texts):
            raise ValueError(path)
        return [texts[at : at + QUESTIONS_AN_AUTHOR] for at in range(0, len(texts), QUESTIONS_AN_AUTHOR)]

    source = Source(f"tofu/{split}.json", f"{_COPY}/{split}.json", _CHECKSUMS[split])
    return fetch(source, read, f"a file of {QUESTIONS_AN_AUTHOR} questions and answers for each author")
