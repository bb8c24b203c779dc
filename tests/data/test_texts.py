import json

import numpy as np
import pandas as pd
import pytest

from ulib import UlibError
from ulib.data.texts import Text, column_roles, is_texts, read_texts, text_rows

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


AWKWARD = pd.DataFrame(
    {
        "prompt": [
            "Ann was born in",
            "Her job: ",
            "# Total",
            'She said "no", ',
            "Price:",
            "Cafe\u0301\u200b",
            "x",
        ],
        "completion": [" York", "N/A", "null", "twice\n\nover ", "1.50", "007", ""],
    }
)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda file: AWKWARD.to_csv(file)),
        ("a.csv.gz", lambda file: AWKWARD.to_csv(file, index=False, sep=";", quoting=1)),
        ("a.txt", lambda file: AWKWARD.to_csv(file, index=False, sep="\t", encoding="utf-16")),
        ("a.txt", lambda file: AWKWARD.to_json(file, orient="records", lines=True)),
        ("a.xlsx", lambda file: AWKWARD.to_excel(file, index=False)),
        ("a.parquet", lambda file: AWKWARD.to_parquet(file)),
    ],
)
def test_every_format_keeps_every_character(name, save, tmp_path):
    save(tmp_path / name)
    assert read_texts(tmp_path / name, "forget") == [
        Text(answer, prompt) for prompt, answer in AWKWARD.values
    ]


def test_a_long_text_and_an_empty_one_are_read_from_one_column(tmp_path):
    texts = ["word, " * 30_000, "", " spaced "]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "a.csv", index=False)
    assert read_texts(tmp_path / "a.csv", "forget") == list(map(Text, texts))


def turn(role, content):
    return {"role": role, "content": content}


ASKED, TOLD = turn("user", "Where?"), turn("assistant", "York")
YORK = Text("York", chat=(("user", "Where?"),))
CLERK = Text("York", chat=(("system", "Be a clerk."), ("user", "Where?")))
LAYOUTS = [
    ({"prompt": [ASKED], "completion": [TOLD]}, YORK),
    ({"prompt": "Where?", "response": "York"}, YORK),
    ({"query": "Where?", "answer": "York"}, YORK),
    ({"input": "Where?", "output": "York"}, YORK),
    ({"instruction": "Where?", "input": "", "output": "York"}, YORK),
    ({"conversations": [{"from": "human", "value": "Where?"}, {"from": "gpt", "value": "York"}]}, YORK),
    ({"messages": [turn("system", ""), ASKED, TOLD, turn("user", "Thanks")]}, YORK),
    ({"messages": [ASKED, turn("assistant", [{"type": "text", "text": "York"}])]}, YORK),
    ({"system": "Be a clerk.", "question": "Where?", "answer": "York"}, CLERK),
    ({"system": "Be a clerk.", "messages": [ASKED, TOLD]}, CLERK),
    (
        {"instruction": "Where?", "input": "Ann", "output": "York"},
        Text("York", chat=(("user", "Where?\n\nAnn"),)),
    ),
    (
        {"context": "Ann", "question": "Where?", "answer": "York"},
        Text("York", chat=(("user", "Ann\n\nWhere?"),)),
    ),
    ({"prompt": "Ann is in", "gt": "York"}, Text("York", "Ann is in ")),
    ({"text": None}, Text("")),
]


@pytest.mark.parametrize(("row", "text"), LAYOUTS)
def test_the_usual_layouts_are_read_in_memory_and_from_csv(row, text, tmp_path):
    pd.DataFrame([row]).to_csv(tmp_path / "a.csv", index=False)
    assert read_texts([row], "forget") == read_texts(tmp_path / "a.csv", "forget") == [text]


def test_layouts_may_be_mixed_in_one_table():
    rows, texts = zip(*LAYOUTS[:-1], strict=True)
    assert read_texts(pd.DataFrame(rows), "forget") == list(texts)


def test_other_columns_can_be_named():
    rows = [{"ask": "Where?", "Reply": "York", "text": "This column is no part of it at all."}]
    assert read_texts(rows, "forget", column_roles(["question=ask", "answer=reply"])) == [YORK]
    for columns, message in [
        ({"answer": "reply"}, "must name text"),
        ({"txt": "ask"}, "Did you mean 'text'"),
        ({"text": "body"}, "Unknown column 'body'"),
    ]:
        with pytest.raises(UlibError, match=message):
            read_texts(rows, "forget", columns)


def test_a_column_of_sentences_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="story is no part of the texts"):
        read_texts(
            [{"story": "Ann lives by the river Ouse.", "question": "Where?", "answer": "York"}], "forget"
        )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Where?", "choices": ["Hull", "York"], "answer": 1}, "multiple-choice"),
        ({"messages": [ASKED, turn("assistant", [{"type": "image"}])]}, "a list of turns"),
        ({"question": "Q", "answer": "A", "perturbed_answer": "['B' 'C']"}, "not a list in JSON"),
        ({"text": {"0": "York"}}, "in place of a text"),
        ({"body": "York"}, "text_columns"),
    ],
)
def test_a_row_that_cannot_be_scored_as_it_was_trained_is_refused(row, message):
    with pytest.raises(UlibError, match=f"Text 1 of forget.*{message}"):
        read_texts([row], "forget")


@pytest.mark.parametrize("line", ["Who?,Ann, of York", "Who?", '"Who?,Ann'])
def test_a_row_that_does_not_fit_its_header_is_named(line, tmp_path):
    (tmp_path / "a.csv").write_text(f"question,answer\nWhere?,York\n{line}\n")
    with pytest.raises(UlibError, match="line 3"):
        read_texts(tmp_path / "a.csv", "forget")


@pytest.mark.parametrize("header", ["", "Question text\tanswer\n"])
def test_a_spreadsheet_saved_as_text_is_not_read_as_one_text_a_line(header, tmp_path):
    (file := tmp_path / "texts.txt").write_text(f"{header}Who, then?\tAnn\nWhere?\tYork\n")
    with pytest.raises(UlibError, match=r"its columns are .*text_columns"):
        read_texts(file, "forget")
    if header:
        texts = read_texts(file, "forget", {"question": "Question text", "answer": "answer"})
        assert [text.answer for text in texts] == ["Ann", "York"]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_json_in_another_of_pandas_layouts_is_told_the_right_one(orient, tmp_path):
    pd.DataFrame({"text": ["one", "two"]}).to_json(file := tmp_path / "texts.json", orient=orient)
    with pytest.raises(UlibError, match="orient='records'"):
        read_texts(file, "forget")
