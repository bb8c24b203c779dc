import json

import numpy as np
import pandas as pd
import pytest

from ulib import UlibError
from ulib.data.texts import Text, is_texts, read_texts, text_rows

PAIRS = [("Who wrote “Café”?", "Nobody."), ("Why?", "It is\u2028made up.")]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
EXPECTED = [Text(answer, chat=(("user", question),)) for question, answer in PAIRS]
LINES = "\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS) + "\r\n\r\n"


def test_pairs_in_memory_are_read_alike():
    chats = [
        {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]} for q, a in PAIRS
    ]
    for source in (PAIRS, ROWS, chats, np.array(PAIRS), pd.DataFrame(PAIRS, columns=["Question", "Answer"])):
        assert is_texts(source) and read_texts(source, "forget") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode("utf-8-sig")),
        ("A.JSONL", LINES.encode()),
        ("a.jsonl", json.dumps(ROWS).encode()),
        ("a.jsonl", "\n".join(map(json.dumps, PAIRS)).encode()),
        ("a.json", LINES.encode("utf-16")),
        ("a.json", json.dumps(ROWS, indent=1).encode()),
    ],
)
def test_json_is_read_as_people_save_it(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert is_texts(tmp_path / name) and read_texts(tmp_path / name, "forget") == EXPECTED


def test_parquet_keeps_the_wrong_answers(tmp_path):
    more = {"paraphrased_answer": ["No one.", "Fiction."], "perturbed_answer": [["Ann.", "Bo."], ["Facts."]]}
    pd.DataFrame(ROWS).assign(**more).to_parquet(tmp_path / "a.parquet")
    assert read_texts(tmp_path / "a.parquet", "forget")[0][3:] == ("No one.", ("Ann.", "Bo."))


def test_a_broken_line_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text(LINES + '{"question": ', encoding="utf-8", newline="")
    with pytest.raises(UlibError, match="line 4, is not JSON"):
        read_texts(tmp_path / "a.jsonl", "forget")


def test_a_classifiers_examples_are_not_texts():
    for x in (
        ["good", "bad"],
        ["good", "bad", "ugly"],
        np.zeros((2, 2)),
        pd.DataFrame({"text": ["good", "bad"]}),
    ):
        assert not is_texts((x, ["yes"] * len(x)))


def test_answers_in_a_table_stay_as_they_were_written(tmp_path):
    (tmp_path / "t.csv").write_bytes("question;answer\nЦена?;1.50\nWhen?;2024-01-31\n".encode("cp1251"))
    rows = text_rows(tmp_path / "t.csv", "forget", encoding="cp1251")
    assert [list(row.values()) for row in rows] == [["Цена?", "1.50"], ["When?", "2024-01-31"]]
