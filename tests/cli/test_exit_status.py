import subprocess
import sys

import pandas as pd
import pytest
import typer

from ulib.cli import main
from ulib.cli.outcome import finish, guarded
from ulib.errors import UlibError
from ulib.loading import load_object
from ulib.report import Report


@pytest.mark.parametrize(("verdict", "status"), [(None, 0), ("PASS", 0), ("LEAK", 1), ("INCONCLUSIVE", 3)])
def test_the_status_follows_the_verdict(verdict, status, tmp_path, capsys):
    report = Report(title="Toy", table=pd.DataFrame(), verdict=verdict, reasons=["a reason"])
    with pytest.raises(typer.Exit) as ending:
        guarded(finish)(report, tmp_path)
    assert ending.value.exit_code == status
    said = capsys.readouterr().out
    assert "a reason" in said and str(tmp_path / "report.html") in said
    assert Report.load(tmp_path).verdict == verdict


@pytest.mark.parametrize("error", [UlibError("why"), KeyError("why"), EOFError("why"), SystemExit("why")])
def test_no_failure_looks_like_a_verdict(error, capsys):
    def command():
        raise error

    with pytest.raises(typer.Exit) as ending:
        guarded(command)()
    said = capsys.readouterr().err
    assert ending.value.exit_code == 2 and "why" in said
    assert ("Traceback" in said) != isinstance(error, UlibError | SystemExit)


def test_sys_exit_is_a_failure_of_the_function_that_called_it(capsys):
    def train():
        sys.exit(0)

    with pytest.raises(typer.Exit) as ending:
        guarded(train)()
    assert ending.value.exit_code == 2
    assert "train() failed: it called sys.exit(0) at line" in capsys.readouterr().err


def test_a_script_that_parses_its_arguments_on_import_is_named(tmp_path, monkeypatch):
    script = "import argparse\nargparse.ArgumentParser().parse_args(['--help'])\n"
    (tmp_path / "parses_on_import.py").write_text(script)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UlibError, match=r"sys.exit\(0\) at line 2 of parses_on_import.py.*__main__"):
        load_object("parses_on_import:model")


def test_help_lists_every_command_and_imports_nothing_slow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ulib", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert all(
        f"\n  {name} " in done.stdout for name in ("book", "run", "list", "init", "attack", "fuzz", "bench")
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "pandas", "torch", "nbformat"}


def test_an_audit_whose_report_cannot_be_saved_never_starts(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr("ulib.membership.audit", lambda *_, **__: pytest.fail("it began to train"))
    with pytest.raises(SystemExit) as ending:
        main(
            ["audit", "digits", "--model", "mlp", "--unlearn", "ga", "--out", str(tmp_path / "file" / "out")]
        )
    assert ending.value.code == 2 and "Cannot write" in capsys.readouterr().err
