from pathlib import Path

from ulib.files import write_atomically


def test_a_write_waits_for_a_reader_that_holds_the_file_as_on_windows(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError()] * 2

    def held(partial, path):
        if refusals:
            raise refusals.pop()
        replace(partial, path)

    monkeypatch.setattr(Path, "replace", held)
    write_atomically(tmp_path / "entry", b"whole")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("entry", b"whole")]
