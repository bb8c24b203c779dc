"""The corpora of the book's studies, as passages of tokens and the token that follows each."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ulib.data.dataset import PADDING, Dataset
from ulib.data.hub import load_tokenizer
from ulib.data.sources import HUB, Source, fetch
from ulib.data.texts import read_texts
from ulib.errors import UlibError, unknown

TINY = "tiny"
_TINY_WORDS = 400

_WIKITEXT_COPY = f"{HUB}/Salesforce/wikitext/resolve/b08601e04326c79dfdd32d625aee71d232d685c3"
_WIKITEXT = {
    "validation-00000-of-00001": "204929b7ff9d6184953f867dedb860e40aa69c078fc1e54b3baaa8fb28511c4c",
    "test-00000-of-00001": "5f1bea067869d04849c0f975a2b29c4ff47d867f484f5010ea5e861eab246d91",
    "train-00000-of-00002": "74da360f23826045b3e6ac6375411fdb15f003030aa74f2596ed08b857cb9212",
    "train-00001-of-00002": "ba090ac30dbf5461e8dcbdd1a1b8e6f3cf9c2c756d64f0c1220450acd514f720",
}
_CORPORA: dict[str, Callable[[], list[str]]] = {
    "pydoc": lambda: _pydoc(),
    "wikitext": lambda: _wikitext(list(_WIKITEXT)[:2]),
    "wikitext103": lambda: _wikitext(list(_WIKITEXT)),
}


def load_text(
    name: str, *, model: str, passages: int, length: int = 128, span: int = 7, seed: int = 0
) -> Dataset:
    """A random draw of distinct passages, cut into the tokens of `model`.

    `x` is each passage without its last token, and `y` is the token that follows each of `x`. A short passage
    is padded on the right, where `y` is −100. `classes` spells the tokens.

    Args:
        name: `pydoc` (Python's own help pages), `wikitext` (the validation and test splits of WikiText-103),
            `wikitext103` (all three splits), or the path of a file of texts, as audits read them.
        model: `tiny` for the commonest words of the corpus, or a name on the Hugging Face hub, or a folder.
        passages: How many to draw.
        length: Passages are cut after this many tokens.
        span: Passages without a token before their last `span` are left out.
    """
    import torch

    if not (0 < span < length and passages > 0):
        raise UlibError(
            f"span must be at least 1 and less than length, and passages at least 1. They are {span}, "
            f"{length} and {passages}."
        )
    texts = read_corpus(name)
    encode, vocabulary = _commonest_words(texts) if model == TINY else _tokenizer(model)
    # Passages that differ only in their last token, or after the cut, would be copies to a model.
    drawn: dict[tuple[int, ...], list[int]] = {}
    for position in np.random.default_rng(seed).permutation(len(texts)):
        tokens = encode(texts[position])[:length]
        if len(tokens) > span:
            drawn.setdefault(tuple(tokens[:-1]), tokens)
        if len(drawn) == passages:
            break
    else:
        raise UlibError(
            f"{name} has {len(drawn):,} distinct passages of more than {span} tokens, and {passages:,} were "
            "asked for. Lower the sizes, or choose a larger dataset."
        )
    width = max(map(len, drawn))
    x = torch.tensor([tokens[:-1] + [0] * (width + 1 - len(tokens)) for tokens in drawn.values()])
    y = torch.tensor([tokens[1:] + [PADDING] * (width + 1 - len(tokens)) for tokens in drawn.values()])
    return Dataset(Path(name).name, x, y, vocabulary)


def read_corpus(name: str, other_names: Sequence[str] = ()) -> list[str]:
    """The passages of a corpus or a file. The message for an unknown name offers `other_names` too."""
    if name in _CORPORA:
        return _CORPORA[name]()
    path = Path(name).expanduser()
    if not path.is_file():
        known = [*other_names, *_CORPORA]
        raise UlibError(f"{unknown('dataset', name, known)} Or give the path of a text file.")
    return [str(text).strip() for text in read_texts(path, name) if text.answer.strip()]


def _pydoc() -> list[str]:
    from pydoc_data.topics import topics

    paragraphs = (" ".join(part.split()) for page in topics.values() for part in page.split("\n\n"))
    sentences = (sentence for text in paragraphs for sentence in re.split(r"(?<=\.) (?=[A-Z])", text))
    return sorted({sentence for sentence in sentences if re.fullmatch(r"[A-Z].*[.:]", sentence)})


def _wikitext(files: list[str]) -> list[str]:
    import pyarrow.parquet as pq

    def read(path: Path) -> list[str]:
        return [line.strip() for line in pq.read_table(path)["text"].to_pylist()]

    lines = []
    for file in files:
        remote = f"wikitext-103-raw-v1/{file}.parquet"
        source = Source(f"wikitext/{remote}", f"{_WIKITEXT_COPY}/{remote}", _WIKITEXT[file])
        lines += fetch(source, read, "a Parquet file with a column of text")
    return [line for line in lines if line and not line.startswith("=")]  # a heading is not a passage


def _commonest_words(texts: list[str]) -> tuple[Callable[[str], list[int]], tuple[str, ...]]:
    def words(text: str) -> list[str]:
        return re.findall(r"\w+|[^\w\s]", text.lower())

    counts = Counter(word for text in texts for word in words(text))
    vocabulary = ("[rare]", *(word for word, _ in counts.most_common(_TINY_WORDS - 1)))
    number = {word: position for position, word in enumerate(vocabulary)}
    return lambda text: [number.get(word, 0) for word in words(text)], vocabulary


def _tokenizer(model: str) -> tuple[Callable[[str], list[int]], tuple[str, ...]]:
    tokenizer = load_tokenizer(model)
    vocabulary = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return lambda text: tokenizer.encode(text, verbose=False), tuple(vocabulary)
