import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ulib.data import tables
from ulib.data.tables import find_column, read_table
from ulib.errors import UlibError

CLEAN = "id,age,income,town\n007,66,1200.5,Zürich\n010,18,-3.25,Oslo\n200,40,,Zürich\n"
EXPECTED = pd.DataFrame(
    {
        "id": ["007", "010", "200"],
        "age": [66, 18, 40],
        "income": [1200.5, -3.25, np.nan],
        "town": ["Zürich", "Oslo", "Zürich"],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "declared separator": "sep=;\n" + GERMAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Customers, second quarter\n\n" + CLEAN,
    "padded title": "Customers;;;\nExported;today;;\n" + GERMAN,
    "comment": "# written by a script\n" + CLEAN,
    "note below": CLEAN + "Source: the survey\n",
    "ruled header": CLEAN.replace("town\n", "town\n--,---,------,----\n"),
    "repeated header": CLEAN.replace("Oslo\n", "Oslo\nid,age,income,town\n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace(",Oslo", ', "Oslo" '),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "question mark": CLEAN.replace("40,,", "40,?,"),
    "missing as R writes it": CLEAN.replace("40,,", "40,NA,"),
    "real minus sign": CLEAN.replace("-", "−"),
    "row numbers": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path)


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_table(tmp_path, form):
    pd.testing.assert_frame_equal(read(tmp_path, SAVED_AS[form]), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1;2\n1.234;3\n", r"line 3: '1.234' in column 'a' could be 1.234 or 1234"),
        ('a,b\n"1,234",3\n', r"line 2: '1,234' in column 'a' could be 1.234 or 1234"),
        ("a;b\n1,5;2\n2,5;2\n1.5;3\n", r"line 4: '1.5' .* another decimal mark"),
        ("a,b\n1.5,2\n\n2.5,2\n#DIV/0!,3\n", r"line 5: '#DIV/0!' in column 'a' is not a number"),
        ("a,b\n12%,2\n13%,2\n", r"line 2: '12%' .* formatted number"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", r"line 4: 2 values, but line 1 names 3 columns"),
        ("a,b\n1,2\n3,4\n1,5,2\n", r"line 4: 3 values, but line 1 names 2 columns"),
        ('a,b\n1,"open\n2,x\n3,y\n', r"line 2: a quotation mark is not closed"),
        ("39,clerk,40\n50,farmer,13\n", r"line 1: '39' is a number, not a column's name"),
        ("a,b,a\n1,2,3\n", r"2 columns are called 'a'"),
        ("a,,c\n1,2,3\n", r"column 2 has values but no name"),
        ("who,n\nx,1\ny,2\nTotal,3\n", r"line 4: 'Total' looks like a row of totals"),
        ("a,b\n", r"no rows of data"),
        ("", r"empty"),
        ('{"a": [1, 2]}', r"JSON"),
        (b"\xd0\xcf\x11\xe0\x00\x00\x01", r"not text .* CSV, TSV, Parquet or xlsx"),
        (b"PK\x03\x04broken", r"not a readable xlsx"),
        (b"PAR1broken", r"damaged Parquet"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(UlibError, match=message):
        read(tmp_path, content)


def test_another_column_settles_the_decimal_mark(tmp_path):
    assert read(tmp_path, "a;b\n1.234;0,5\n")["a"][0] == 1234
    assert read(tmp_path, "a;b\n1.234;0.5\n")["a"][0] == 1.234
    assert read(tmp_path, "a,b\n1.234,5\n")["a"][0] == 1.234


def test_text_is_not_altered(tmp_path):
    table = read(
        tmp_path,
        "country,cover,card,=1+1,<script>\n"
        'NA,None,12345678901234567890,"a, ""b""\nc",true\nUS,Full,1,x,FALSE\n',
    )
    assert table.to_dict("list") == {
        "country": ["NA", "US"],
        "cover": ["None", "Full"],
        "card": ["12345678901234567890", "1"],
        "=1+1": ['a, "b"\nc', "x"],
        "<script>": [True, False],
    }


def test_two_spellings_of_a_category_are_kept_and_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="both 'male' and 'Male'"):
        assert read(tmp_path, "sex,n\nmale,1\nMale,2\n")["sex"].tolist() == ["male", "Male"]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "index": True}])
def test_what_pandas_writes_comes_back_exactly(tmp_path, options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 4)) * [1e-9, 1, 1e4, 1e20], columns=["0", "1", "2", "3"])
    table = table.mask(rng.random(table.shape) < 0.2).assign(label=rng.choice(["a;b", "c,d", 'e"f'], 300))
    text = table.to_csv(**{"index": False} | options)
    pd.testing.assert_frame_equal(read(tmp_path, text), table, check_exact=True)


def test_workbook_with_a_cover_sheet_a_title_and_numbers_as_text(tmp_path):
    rows = [
        [None, "Customers"],
        [],
        [None, *EXPECTED],
        [None, "007", 66, "1200,5", "Zürich "],
        [None, "010", "18", "-3,25", "Oslo"],
        [None, "200", 40, None, "Zürich"],
    ]
    pd.testing.assert_frame_equal(read_table(workbook(tmp_path, cover=[["Read me"]], data=rows)), EXPECTED)


def test_a_workbook_number_is_never_reread_by_the_decimal_mark_of_its_text(tmp_path):
    assert read_table(workbook(tmp_path, data=[["a", "b"], [1.234, "0,5"]])).to_numpy().tolist() == [
        [1.234, 0.5]
    ]


def test_ambiguous_workbooks_are_refused(tmp_path):
    rows = [["a", "b"], [1, 2]]
    with pytest.raises(UlibError, match=r"tables on the sheets \['old', 'new'\]"):
        read_table(workbook(tmp_path, old=rows, new=rows))
    with pytest.raises(UlibError, match=r"row 3: the formula '=A2' has no saved result"):
        read_table(workbook(tmp_path, data=[*rows, [3, "=A2"]]))


def test_parquet_keeps_its_types_and_a_named_index(tmp_path):
    stored = EXPECTED.assign(income=[Decimal("1200.50"), Decimal("-3.25"), None]).set_index("id")
    stored.rename(columns={"age": " age "}).to_parquet(tmp_path / "no suffix")
    pd.testing.assert_frame_equal(read_table(tmp_path / "no suffix"), EXPECTED)


def test_files_past_the_limits_are_refused(tmp_path, monkeypatch):
    EXPECTED.to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(tables, "MAX_TEXT_BYTES", 20)
    monkeypatch.setattr(tables, "MAX_PARQUET_CELLS", 11)
    with pytest.raises(UlibError, match="the limit is"):
        read(tmp_path, CLEAN)
    for path in (tmp_path / "t.parquet", workbook(tmp_path, data=[["a"], [1]])):
        with pytest.raises(UlibError, match="the limit is"):
            read_table(path)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(UlibError, match="Cannot read"):
            read_table(path)


def test_find_column():
    assert find_column(["Systolic BP", "age"], " systolic_bp") == "Systolic BP"
    assert find_column(["Age", "age"], "age") == "age"
    assert find_column([0, 1], "1") == 1
    with pytest.raises(UlibError, match="could be any of"):
        find_column(["Age", "age"], "AGE")
    with pytest.raises(UlibError, match="Did you mean 'income'"):
        find_column(["income", "age"], "incme")


def test_reading_a_table_does_not_load_pytorch():
    code = "import sys, ulib.data.tables; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
