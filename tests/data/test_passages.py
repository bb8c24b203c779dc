import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ulib import UlibError
from ulib.data import load_text


def spelt(data):
    return {
        " ".join(data.classes[token] for token in [x[0], *y[y != -100]])
        for x, y in zip(data.x, data.y, strict=True)
    }


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "notes.txt"
    lines = ["a b c d e f g", "b c d", "", "a b", "b c d", "a b c d e x y", "é c d e"]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return str(path)


def test_passages_are_cut_padded_and_distinct(corpus):
    data = load_text(corpus, model="tiny", passages=3, length=5, span=2)
    assert spelt(data) == {"a b c d e", "b c d", "é c d e"}
    assert data.name == "notes.txt"
    for x, y in zip(data.x, data.y, strict=True):
        labelled = int((y != -100).sum())
        assert x[1:labelled].tolist() == y[: labelled - 1].tolist()
        assert (y[labelled:] == -100).all()


def test_too_few_passages_are_counted(corpus):
    with pytest.raises(UlibError, match="has 3 distinct passages of more than 2 tokens, and 4 were"):
        load_text(corpus, model="tiny", passages=4, length=5, span=2)


def test_the_seed_decides_the_draw():
    first, again, other = (load_text("pydoc", model="tiny", passages=50, seed=seed) for seed in (0, 0, 1))
    assert first.sha256 == again.sha256 != other.sha256


def test_wikitext_pools_its_splits_without_headings(tmp_path, monkeypatch):
    folder = tmp_path / "wikitext" / "wikitext-103-raw-v1"
    folder.mkdir(parents=True)
    files = {
        "validation-00000-of-00001": "v",
        "test-00000-of-00001": "t",
        "train-00000-of-00002": "p",
        "train-00001-of-00002": "q",
    }
    for file, word in files.items():
        lines = ["", f" = {word} heading = \n", f" {word} b c \n"]
        pq.write_table(pa.table({"text": lines}), folder / f"{file}.parquet")
    monkeypatch.setenv("ULIB_DATA", str(tmp_path))
    assert spelt(load_text("wikitext", model="tiny", passages=2, span=2)) == {"v b c", "t b c"}
    assert len(load_text("wikitext103", model="tiny", passages=4, span=2)) == 4
    with pytest.raises(UlibError, match="has 4 distinct"):
        load_text("wikitext103", model="tiny", passages=5, span=2)
    (folder / "test-00000-of-00001.parquet").write_text("damaged")
    with pytest.raises(UlibError, match="not a Parquet file"):
        load_text("wikitext", model="tiny", passages=1, span=2)


def test_bad_input_names_the_fix(tmp_path):
    with pytest.raises(UlibError, match="Did you mean 'wikitext'"):
        load_text("wikitxt", model="tiny", passages=1)
    with pytest.raises(UlibError, match="less than length"):
        load_text("pydoc", model="tiny", passages=1, length=7)
    (tmp_path / "binary.txt").write_bytes(bytes(range(1, 99)))
    with pytest.raises(UlibError, match="is not text in UTF-8"):
        load_text(str(tmp_path / "binary.txt"), model="tiny", passages=1)


@pytest.mark.slow
def test_the_tiny_model_needs_no_transformers():
    script = """
import sys
sys.modules["transformers"] = None
from ulib.data import load_text
assert "torch" not in sys.modules
from ulib.fleet import LanguageModel
LanguageModel("tiny", load_text("pydoc", model="tiny", passages=3)).factory()
load_text("pydoc", model="distilbert/distilgpt2", passages=3)
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "line 8" in errors
    assert "comes with the 'text' extra" in errors
