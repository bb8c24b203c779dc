import numpy as np
import pytest

from ulib import UlibError
from ulib.data.npz import open_npz


def read(file, gigabytes=1):
    with open_npz(file, gigabytes=gigabytes, advice="Save it again.") as saved:
        return saved["x"].tolist()


def test_the_limit_counts_unpacked_bytes(tmp_path):
    np.savez_compressed(file := tmp_path / "zeros.npz", x=[1, 2], padding=np.zeros(2**21, dtype=np.uint8))
    assert file.stat().st_size < 2**20
    assert read(file) == [1, 2]
    with pytest.raises(UlibError, match="the limit is"):
        read(file, gigabytes=2**-10)


def test_damage_inside_an_array_is_blamed_on_the_file(tmp_path):
    np.savez_compressed(file := tmp_path / "bad.npz", x=np.arange(1000))
    content = file.read_bytes()
    file.write_bytes(content[:200] + bytes(50) + content[250:])
    with pytest.raises(UlibError, match=r"Cannot read .*bad\.npz .* Save it again"):
        read(file)


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(UlibError, match=r"Check the path\.$"):
        read(tmp_path / "absent.npz")
