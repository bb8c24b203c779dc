import io
import warnings
from itertools import pairwise

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection

from ulib.report import Estimate, plot_intervals


def drawn(ax, kind):
    return next(one for one in ax.collections if isinstance(one, kind))


def test_each_estimate_is_drawn_where_it_belongs():
    left = {"retrain": Estimate(0.5, 0.4, 0.7), "ga": Estimate(status="diverged"), "mine": Estimate(0.9)}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure = plot_intervals(
            {"AUC": left, "TPR": {"mine": Estimate(0.02, 0.01, 0.04)}},
            lines={"AUC": 0.1},
            bands={"TPR": (0, 0.05)},
            percent=["TPR"],
        )
    auc, tpr = figure.axes
    assert [text.get_text() for text in auc.get_yticklabels()] == ["Retrain", "GA", "mine"]
    assert drawn(auc, PathCollection).get_offsets().tolist() == [[0.5, 0], [0.9, 2]]
    assert [text.get_text() for text in auc.texts] == ["diverged"]
    assert not tpr.get_yticklabels()
    assert drawn(tpr, LineCollection).get_segments()[0].tolist() == [[0.01, 2], [0.04, 2]]
    assert auc.get_xlim()[0] < 0.1 and tpr.get_xlim()[1] >= 0.05
    assert tpr.xaxis.get_major_formatter()(0.025, 0) == "2.5%"


def test_series_stand_side_by_side_and_names_stay_text():
    names = [r"$\nosuch$", "b"]
    rows = [Estimate(1, 0, 2).row(r"$\frac$", row=row, kind=kind) for row in names for kind in names]
    before = dict(mpl.rcParams)
    figure = plot_intervals(pd.DataFrame(rows, index=[0] * 4), "row", hue="kind")
    figure.savefig(io.BytesIO(), dpi=20)
    heights = np.sort(drawn(figure.axes[0], PathCollection).get_offsets()[:, 1])
    assert heights[0] < 0 < heights[1] < heights[2] < 1 < heights[3]
    assert [text.get_text() for text in figure.legends[0].texts] == names
    assert dict(mpl.rcParams) == before


def test_panels_can_wrap_to_fit_a_phone():
    row = {"mine": Estimate(0.5, 0.4, 0.6)}
    figure = plot_intervals({"a": row, "b": row, "c": row}, columns=2)
    figure.draw_without_rendering()
    first, second, third = (ax.get_position() for ax in figure.axes)
    assert figure.get_figwidth() == 6
    assert first.x1 < second.x0 and third.y1 < first.y0
    assert [bool(ax.get_yticklabels()) for ax in figure.axes] == [True, False, True]
    assert all(ax.get_xticklabels() and ax.get_xlabel() for ax in figure.axes)


@pytest.mark.parametrize(("count", "low", "high"), [(1, 0.44, 0.7), (3, -0.004, 0.016), (4, 0.697, 0.7045)])
def test_tick_labels_never_touch(count, low, high):
    row = {
        "Tiny ImageNet, with 14% of it forgotten" if count == 1 else "random batches": Estimate(
            low, low, high
        )
    }
    figure = plot_intervals({f"{panel}": row for panel in range(count)}, percent=["1", "3"])
    figure.draw_without_rendering()
    for ax in figure.axes:
        start, end = ax.get_xlim()
        boxes = [t.get_window_extent() for t in ax.get_xticklabels() if start <= t.get_position()[0] <= end]
        assert len(boxes) >= 2
        assert all(left.x1 + 6 < right.x0 for left, right in pairwise(boxes))
