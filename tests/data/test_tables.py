import bz2
import gzip
import subprocess
import sys
import warnings
from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ulib.data import read_table, tables
from ulib.data.tables import find_column
from ulib.errors import UlibError

pytestmark = pytest.mark.filterwarnings("error")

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


WITH_OTHER_ROWS = {
    "declared separator",
    "title",
    "padded title",
    "comment",
    "note below",
    "ruled header",
    "repeated header",
}


def column(*values, separator=","):
    return f"n{separator}v\n" + "".join(f"{row}{separator}{value}\n" for row, value in enumerate(values))


def read(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, **options)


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
    with warnings.catch_warnings(record=True, action="always") as said:
        pd.testing.assert_frame_equal(read(tmp_path, SAVED_AS[form]), EXPECTED)
    assert ["left out" in str(each.message) for each in said] == [True] * (form in WITH_OTHER_ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1;2\n1.234;3\n", r"line 3: '1.234' in column 'a' could be 1.234 or 1234"),
        ('a,b\n"1,234",3\n', r"line 2: '1,234' in column 'a' could be 1.234 or 1234"),
        ("a;b\n1,5;2\n2,5;2\n1.5;3\n", r"line 4: '1.5' .* another decimal mark"),
        ("a,b\n1.5,2\n\n2.5,2\n#DIV/0!,3\n", r"line 5: '#DIV/0!' in column 'a' is not a plain number"),
        ("a,b\n12%,2\n13%,2\n", r"line 2: '12%' .* formatted number"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", r"line 4: 2 values, but line 1 names 3 columns"),
        ("a,b\n1,2\n3,4\n1,5,2\n", r"line 4: 3 values, but line 1 names 2 columns"),
        ('a,b\n1,"open\n2,x\n3,y\n', r"line 2: a quotation mark is not closed"),
        ("39,clerk,40\n50,farmer,13\n", r"line 1: '39' looks like a value, so the header may be missing"),
        ("a,b,a\n1,2,3\n", r"columns are called 'a', and their values differ"),
        ("a,,c\n1,2,3\n", r"column 2 has values but no name"),
        ("who,n\nx,1\ny,2\nTotal,3\n", r"line 4: 'Total' looks like a row of totals"),
        ("who,n\nx,1\ny,2\nAverage,1.5\nSD,0.7\n", r"line 4: 'Average' looks like .* --last-line 3"),
        ("y,u\nx,u\ny,u\ny,v\n", r"line 1: 'y' looks like a value, so the header may be missing"),
        ("north,2021\nsouth,2022\n", r"line 1: '2021' looks like a value"),
        ("a;version;v\n1;1.1;1.234\n2;2.0;900\n", r"line 2: '1.234' in column 'v' could be 1.234 or 1234"),
        (column(*range(70, 90), *["90+"] * 9), r"line 22: '90\+' in column 'v' .* --as-text"),
        (column(*[".a", ".b"] * 4, *range(12)), r"line 2: '.a' in column 'v' .* --missing"),
        (column(*[f"{n} kg" for n in range(50, 62)]), r"line 2: '50 kg' in column 'v'"),
        (column("01/02/2024", "03/02/2024"), r"line 2: '01/02/2024' .* 01 February 2024 or 02 January 2024"),
        (column("2024-01-31", "2024-02-01", "soon"), r"line 4: 'soon' in column 'v' is no date"),
        (column("31/01/2024", "30/01/2024", "01/29/2024"), r"line 4: '01/29/2024' in column 'v' is no date"),
        ('"a" "b"\n"1" 5 "x"\n', r"If spaces .* separate the columns"),
        ('a\tb\n1\t"open\n2\tx\n', r"line 2: a quotation mark is not closed"),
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


def test_the_usual_decimal_mark_needs_no_word(tmp_path):
    assert read(tmp_path, "a;b\n1.234;0,5\n")["a"][0] == 1234
    assert read(tmp_path, "a,b\n1.234,5\n")["a"][0] == 1.234


@pytest.mark.parametrize(
    ("content", "message", "values", "option", "settled"),
    [
        (column("33.617", separator="\t"), "33.617 or 33617.*--decimal", [33.617], {"decimal": ","}, [33617]),
        ("n;v\n0.5;1.234\n", "1.234 or 1234", [1.234], {"decimal": "."}, [1.234]),
        (
            column("250.1", "250.10"),
            "same number as '250.1'",
            [250.1] * 2,
            {"as_text": "V"},
            ["250.1", "250.10"],
        ),
        (column(2, 4, "more"), "line 4: 'more'", ["2", "4", "more"], {"as_text": ["v"]}, ["2", "4", "more"]),
        (column("5 kg", "6 kg"), "line 2: '5 kg'", ["5 kg", "6 kg"], {"as_text": "v"}, ["5 kg", "6 kg"]),
        (
            column("19-Sep-03"),
            "read as text",
            ["19-Sep-03"],
            {"date_format": "%d-%b-%y"},
            [pd.Timestamp(2003, 9, 19)],
        ),
        (column(5, 6, "07"), "line 4: '07'", ["5", "6", "07"], {"as_text": "v"}, ["5", "6", "07"]),
        ("Staff\n\n" + column(5), r"line 1 \('Staff'\)", [5], {"header_line": 3}, [5]),
        (column(5) + "Source: us,\n", r"line 3 \('Source: us'\)", [5], {"last_line": 2}, [5]),
    ],
)
def test_a_doubt_gets_a_warning_that_an_option_ends(tmp_path, content, message, values, option, settled):
    with pytest.warns(UserWarning, match=message):
        assert read(tmp_path, content)["v"].tolist() == values
    assert read(tmp_path, content, **option)["v"].tolist() == settled


@pytest.mark.parametrize(
    ("content", "option", "values"),
    [
        (column("1.234", "900", separator=";"), {"decimal": ","}, [1234, 900]),
        (column(".a", 1, -999), {"missing": [".a", -999]}, [np.nan, 1, np.nan]),
        (column("01/02/24"), {"date_format": "%d/%m/%y"}, [pd.Timestamp(2024, 2, 1)]),
        ("who,v\nx,1\nAverage,1\n", {"last_line": 3}, [1, 1]),
        ("v,10\nx,20\n", {"header_line": 1}, ["x"]),
        ('"n" "v"\n"1" 5 "x y"\n"2" NA "z"\n', {"separator": " "}, ["x y", "z"]),
        (column("да").encode("cp1251"), {"encoding": "cp1251"}, ["да"]),
    ],
)
def test_an_option_settles_what_is_otherwise_refused(tmp_path, content, option, values):
    assert read(tmp_path, content, **option)["v"].equals(pd.Series(values))


@pytest.mark.parametrize(
    "option",
    [
        {"decimal": ";"},
        {"decimal": ","},
        {"separator": "ab"},
        {"encoding": "x"},
        {"as_text": "x"},
        {"header_line": 9},
        {"date_format": "%Q"},
    ],
)
def test_a_wrong_option_gets_a_message(tmp_path, option):
    with pytest.raises(UlibError):
        read(tmp_path, CLEAN, **option)


@pytest.mark.parametrize("names", ["region,2021,2022", "2021,2022,region", "0,1,2", "age,10,20"])
def test_numbers_may_be_names(tmp_path, names):
    row = ",".join("north" if name == "region" else "7" for name in names.split(","))
    assert list(read(tmp_path, f"{names}\n{row}\n")) == names.split(",")


@pytest.mark.parametrize("ending", [["unknown"], ["not known", "not known"], ["New York", "unknown"]])
def test_sparse_last_rows_are_data(tmp_path, ending):
    content = "who,a,b\n" + "x,1,2\n" * 5 + "".join(f"{who},,\n" for who in ending)
    assert read(tmp_path, content)["who"].tolist() == ["x"] * 5 + ending


@pytest.mark.parametrize(("name", "pack"), [("t.csv.gz", gzip.compress), ("t.csv.bz2", bz2.compress)])
def test_compressed_text(tmp_path, monkeypatch, name, pack):
    pd.testing.assert_frame_equal(read(tmp_path, pack(CLEAN.encode()), name), EXPECTED)
    with pytest.raises(UlibError, match="Cannot read"):
        read(tmp_path, pack(CLEAN.encode())[:-9], name)
    monkeypatch.setattr(tables, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(UlibError, match="the limit is"):
        read(tmp_path, pack(CLEAN.encode() * 20), name)


@pytest.mark.parametrize("content", ["a b\nx y\n", "a, cm;b, kg\nx,y;z,w\nw,z;y,x\n"])
def test_a_separator_that_may_have_been_missed_is_pointed_out(tmp_path, content):
    with pytest.warns(UserWarning, match="is read as one column. If spaces or something else separate"):
        read(tmp_path, content)


def test_no_row_is_lost_without_a_word_whatever_the_cells(tmp_path):
    rng = np.random.default_rng(0)
    cells = [
        "",
        "1",
        "2.5",
        "1.234",
        "-",
        "x",
        "a b",
        "#1",
        "Total",
        "2021",
        "Jan-20",
        "2024-01-31",
        "a",
        "07",
        "NA",
        "inf",
    ]
    outcomes = set()
    for _ in range(150):
        choices = rng.choice(cells, size=(3, 2))
        rows = [",".join(rng.choice(pair) for pair in choices) for _ in range(rng.integers(1, 7))]
        try:
            table = read(tmp_path, "\n".join(["a,b,c", *rows]))
        except (UlibError, UserWarning) as said:
            outcomes.add(type(said))
        else:
            outcomes.add(None)
            assert (list(table), len(table)) == (["a", "b", "c"], sum(row != ",," for row in rows))
    assert outcomes == {None, UlibError, UserWarning}


DAYS = [date(2024, 2, 1), None, date(2023, 12, 31)]
DATED = pd.DataFrame({"n": [0, 1, 2], "v": pd.Series(DAYS, dtype="datetime64[us]")})


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%d %b %Y", '"%B %d, %Y"', "%Y-%m-%dT01:00+01:00"],
)
def test_dates_in_text(tmp_path, layout):
    pd.testing.assert_frame_equal(
        read(tmp_path, column(*(f"{day:{layout}}" if day else "" for day in DAYS))), DATED
    )


def test_dates_in_a_workbook_and_in_parquet(tmp_path):
    DATED.assign(v=DAYS).to_parquet(tmp_path / "t.parquet")
    for path in (tmp_path / "t.parquet", workbook(tmp_path, data=[["n", "v"], *enumerate(DAYS)])):
        pd.testing.assert_frame_equal(read_table(path), DATED)


@pytest.mark.parametrize(
    "values",
    [
        ["1.2.10", "1.3.11"],
        ["<=50K", ">50K"],
        ["1st", "2nd"],
        ["May", "June"],
        ["Decile 10", "Market 12"],
        ["18-25", "26-35"],
    ],
)
def test_ordinary_categories_need_no_word(tmp_path, values):
    assert read(tmp_path, column(*values))["v"].tolist() == values


def test_a_workbook_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, data=[["n", "v"], [0, 2134], [1, 10001]]))
    for cell in book["data"]["B"]:
        cell.number_format = "00000"
    book.save(path)
    pd.testing.assert_frame_equal(read_table(path), read(tmp_path, column("02134", "10001")))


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
    with pytest.warns(UserWarning, match="line 3: 'Male' .* another value than 'male'"):
        assert read(tmp_path, "sex,n\nmale,1\nMale,2\n")["sex"].tolist() == ["male", "Male"]
    with pytest.warns(UserWarning, match="another value than"):
        read(tmp_path, column("Master's", "Master’s"))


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
    with pytest.warns(UserWarning, match=r"row 1 \('Customers'\)"):
        table = read_table(workbook(tmp_path, cover=[["Read me"]], data=rows))
    pd.testing.assert_frame_equal(table, EXPECTED)


def test_a_workbook_number_is_never_reread_by_the_decimal_mark_of_its_text(tmp_path):
    assert read_table(workbook(tmp_path, data=[["a", "b"], [1.234, "0,5"]])).to_numpy().tolist() == [
        [1.234, 0.5]
    ]


def test_ambiguous_workbooks_are_refused(tmp_path):
    rows = [["a", "b"], [1, 2]]
    with pytest.raises(UlibError, match=r"tables on the sheets \['old', 'new'\]"):
        read_table(workbook(tmp_path, old=rows, new=rows))
    assert list(read_table(workbook(tmp_path, old=rows, new=[["c"], [1]]), sheet="new")) == ["c"]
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


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_column_that_an_export_lists_twice_is_read_once_if_its_copies_agree(tmp_path, suffix):
    def saved(copy):
        file, names = tmp_path / f"joined.{suffix}", ["score", "age", "score"]
        columns = [[3, 7, 5], [41, 25, 33], copy]
        table = pd.DataFrame(zip(*columns, strict=True), columns=names)
        if suffix == "parquet":
            pq.write_table(pa.table(columns, names=names), file)
        else:
            (table.to_csv if suffix == "csv" else table.to_excel)(file, index=False)
        return file

    with pytest.warns(UserWarning, match="'score' is there twice"):
        assert read_table(saved([3, 7, 5])).to_dict("list") == {"score": [3, 7, 5], "age": [41, 25, 33]}
    with pytest.raises(UlibError, match="their values differ"):
        read_table(saved([3, 7, 6]))
