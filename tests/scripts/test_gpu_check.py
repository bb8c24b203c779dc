"""All of the GPU check that can run without a GPU."""

import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from ulib.kernels import epsilon

SCRIPT = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "gpu_check.py")))


def test_without_a_gpu_it_says_so_and_exits_2(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert SCRIPT.main(["--out", str(tmp_path / "check.md")]) == 2
    assert "no CUDA GPU" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", [0, 0.01, float("nan")])
def test_a_kernel_that_differs_is_caught(fault, monkeypatch):
    faults, sweep = iter([fault, 0]), epsilon.epsilon_sweep
    monkeypatch.setattr(epsilon, "epsilon_sweep", lambda *both, device: sweep(*both) + next(faults))
    assert SCRIPT.kernels("cpu") == (fault == 0)


def test_the_file_is_rewritten_after_each_step_and_a_failure_stops_nothing(monkeypatch, tmp_path):
    out, before = tmp_path / "new" / "check.md", []

    def run(command, *, stdout, timeout, **options):
        before.append(out.read_text().count("not run"))
        stdout.write(f"what {command[-1]} printed".encode())
        if command[-1] == "audits":
            raise subprocess.TimeoutExpired(command, timeout)
        return SimpleNamespace(returncode=command[-1] == "tests")

    monkeypatch.setattr(subprocess, "run", run)
    assert not SCRIPT.check(out, "A GPU.")
    assert before == [4, 3, 2, 1]
    for part in ("tests | FAILED", "kernels | passed", "audits | OUT OF TIME", "what audits printed"):
        assert part in out.read_text()
