import sys
from types import SimpleNamespace

import pandas as pd
import pytest

import ulib
from ulib.cli import main


def status(*arguments):
    with pytest.raises(SystemExit) as ending:
        main([*map(str, arguments)])
    return ending.value.code


def test_plant_then_verify_with_each_exit_status(customers, shop, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    models = SimpleNamespace(**vars(shop), labels=lambda rows: shop.retrained.predict(rows))
    monkeypatch.setitem(sys.modules, "releases", models)
    customers.to_csv("customers.csv", index=False)
    assert status("plant", "customers.csv", "--label", "churn", "--key", "a test", "--out", "canaries") == 0
    assert ulib.Canaries.load("canaries").x.equals(shop.canaries.x)
    rows = pd.read_csv("canaries/rows.csv")
    listed = rows[rows["person"].isin(shop.deleted)].to_csv(index=False)
    (tmp_path / "deleted.csv").write_text(f"Deleted in May\n{listed}")

    def verify(model):
        return status("verify", "canaries", "--model", model, "--deleted", "deleted.csv", "--header-line", 2)

    assert verify("releases:skipped_one") == 1
    assert shop.deleted[0] in capsys.readouterr().out
    assert verify("releases:labels") == 3
    assert verify("releases:retrained") == 0
    assert ulib.Report.load("ulib-verify").verdict == "PASS"
    assert verify("customers.csv") == 2
    assert "never unpickles" in capsys.readouterr().err
    assert not (tmp_path / "ulib-verify" / "results.json").exists()
