import inspect

import pytest
import typer

from ulib.cli import app, main
from ulib.data import read_table


@pytest.mark.parametrize("command", ["attack", "audit", "audit-model", "fuzz"])
def test_every_option_of_the_reader_is_a_flag(command):
    flags = {flag.name for flag in typer.main.get_command(app).commands[command].params}
    assert flags >= set(inspect.signature(read_table).parameters) - {"path"}


def test_the_flag_that_a_message_names_settles_it(tmp_path, capsys):
    rows = [
        f"{m};{e};{('out', 'forget')[(m + e) % 2]};1.{m}{e}1;2.{e}{m}1" for m in range(8) for e in range(6)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["model;example;role;original;unlearned", *rows]))

    def status(*flags):
        with pytest.raises(SystemExit) as ending:
            main(["attack", str(tmp_path / "t.csv"), "--out", str(tmp_path / "out"), *flags])
        return ending.value.code

    assert status() == 2 and "--decimal" in capsys.readouterr().err
    assert status("--decimal", ".") == 3
