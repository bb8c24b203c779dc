import itertools
import sys

import pytest
import tqdm.std

from ulib.report import progress


@pytest.fixture
def slow(monkeypatch):
    """Each look at the clock takes ten seconds."""
    monkeypatch.setattr(tqdm.std, "time", itertools.count(0, 10).__next__)


def test_short_work_is_silent(capsys):
    assert list(progress(iter("abc"), "Reading")) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_whole_lines(slow, capsys):
    assert list(progress(iter(range(6)), "Training", 6)) == list(range(6))
    out, err = capsys.readouterr()
    assert not out and "\r" not in err and "\x1b" not in err
    assert 0 < len(err.splitlines()) < 6 and all(line.startswith("Training") for line in err.splitlines())


def test_a_terminals_bar_vanishes_even_if_the_work_fails(slow, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with pytest.raises(ZeroDivisionError):
        list(progress((1 / n for n in (2, 1, 0)), "Training", 3))
    drawn = capsys.readouterr().err
    assert "2/3" in drawn and "\n" not in drawn and drawn.split("\r")[-2].isspace()
