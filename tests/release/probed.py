"""The table and the models whose probe suites and answers are stored in `tests/fixtures/RELEASE`."""

import numpy as np
import pandas as pd

ROW = np.arange(120)
PLAIN = pd.DataFrame({"z": ROW % 2, "m": ROW / 16 + 2 * (ROW % 2), "kind": np.array(list("abc"))[ROW % 3]})
# Dates, gaps and dummies, each of which a release has stored in its own way.
MIXED = PLAIN.assign(
    day=pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW % 20 + 10 * (ROW % 2), "D"),
    dose=np.where(ROW % 7 == 0, np.nan, ROW % 31 + ROW % 2 / 2),
    site_north=(ROW % 5 < 2).astype(int),
    site_south=(ROW % 5 >= 2).astype(int),
)


def one_score(rows):
    return rows.m / 20


def three_classes(rows):
    return np.column_stack([rows.m / 20, 0.75 - rows.m / 20, np.full(len(rows), 0.25)])


_COMMON = {"target": "z", "equations": {"m": lambda rows: 2 * rows.z}, "search_subgroups": False}
AUDITS = {
    "one_score": (one_score, PLAIN, _COMMON | {"graph": "z -> m, kind", "subgroups": ["kind = a"]}),
    "three_classes": (three_classes, PLAIN, _COMMON | {"graph": "z -> m, kind"}),
    "mixed": (one_score, MIXED, _COMMON | {"graph": "z -> m, kind, day, dose, site_north, site_south"}),
}
