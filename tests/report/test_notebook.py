"""What a chapter calls: `check_ranges`, `show` and `publish`."""

from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.figure import Figure
from nbformat.v4 import new_code_cell, new_output

from ulib import UlibError
from ulib.report import Report, check_ranges, publish, show
from ulib.studies.edition import anchors


@pytest.fixture
def cell(monkeypatch):
    """A cell that collects what is displayed."""
    cell = new_code_cell()

    def display(data, raw, metadata=None):
        cell.outputs.append(new_output("display_data", data, metadata=metadata or {}))

    monkeypatch.setattr("IPython.display.display", display)
    return cell


def test_a_range_includes_its_ends():
    values = {"low": 1, "both": [0.0, 1.0], "kind": "a", "empty": []}
    check_ranges(values, low=(1, None), both=(0, 1), kind=["a", "b"], empty=(1, 2))
    with pytest.raises(UlibError):
        check_ranges(values, low=(None, 0.999))


@pytest.mark.parametrize(
    ("value", "allowed", "message"),
    [
        (0, (1, None), "'n' must be at least 1, not 0."),
        ([1, 7], (1, 6), "'n' must be at least 1 and at most 6, not 7."),
        (float("nan"), (None, 0.5), "at most 0.5, not nan."),
        ("many", (1, 6), "not many."),
        (["cnn", "mpl"], ["cnn", "mlp"], "value of n 'mpl'. Did you mean 'mlp'?"),
    ],
)
def test_a_refusal_gives_what_is_allowed(value, allowed, message):
    with pytest.raises(UlibError) as refusal:
        check_ranges({"n": value}, n=allowed)
    assert message in str(refusal.value)


def test_a_figure_is_also_drawn_as_vectors_and_its_text_stays_text(cell):
    figure = Figure()
    ax = figure.subplots()
    ax.scatter(range(5000), range(5000))
    ax.set_title("<script>")
    show(figure, "A cloud.", name="cloud")
    drawing = ElementTree.fromstring(anchors([cell])["cloud"]["image/svg+xml"])
    assert "<script>" in drawing.itertext()
    assert len(drawing.findall(".//{*}image")) == 1 and len(drawing.findall(".//{*}use")) < 100


def test_a_named_item_can_be_found_again_and_its_finding_stays_text(cell):
    show(pd.DataFrame({"n": [1]}), "Unnamed.")
    show(Figure(), "A figure.", name='a"b', finding="x <b> y")
    show(pd.DataFrame({"n": [77]}), "A table.", name="table")
    found = anchors([cell])
    assert [(name, one["finding"], one["text/plain"]) for name, one in found.items()] == [
        ('a"b', "x <b> y", "A figure."),
        ("table", "", "A table."),
    ]
    assert "image/png" in found['a"b'] and "77" in found["table"]["text/html"]
    assert 'id="a&quot;b"><strong>x &lt;b&gt; y' in cell.outputs[1].data["text/html"]


def test_the_summary_is_displayed_only_where_no_run_moves_it_under_the_title(cell, monkeypatch, tmp_path):
    report = Report(title="Toy", table=pd.DataFrame(), summary="It cost $5 <b>.")
    monkeypatch.setattr("IPython.get_ipython", object)
    monkeypatch.delenv("ULIB_OUT", raising=False)
    publish(report)
    monkeypatch.setenv("ULIB_OUT", str(tmp_path))
    publish(report)
    assert [one.data["text/markdown"] for one in cell.outputs] == [r"> **Abstract.** It cost \$5 \<b>."]
    assert Report.load(tmp_path).summary == report.summary
