import pytest

from ulib.causal import Heart


@pytest.fixture(scope="session")
def heart():
    return Heart()


@pytest.fixture(scope="session")
def patients(heart):
    return heart.sample(2_000, seed=0)


@pytest.fixture(scope="session")
def audit(heart, patients):
    """`fuzz` on the Heart model, with its true equations unless told otherwise."""
    from ulib.causal import fuzz

    def run(scorer, table=patients, **options):
        known = {"target": "smoking", "label": "disease", "graph": heart.graph}
        if "graph" not in options:
            known["equations"] = heart.equations
        return fuzz(scorer, table, **known | options)

    return run


@pytest.fixture(scope="session")
def cell():
    """The one row of a report's table with these labels."""

    def find(report, path, metric="absolute", subgroup="all"):
        table = report.table
        (row,) = table[
            (table.path == path) & (table.metric == metric) & (table.subgroup == subgroup)
        ].itertuples()
        return row

    return find
