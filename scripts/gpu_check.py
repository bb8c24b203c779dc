"""Check ulib on this machine's GPU, and write one file to send to its authors.

It runs the CUDA tests, compares each kernel and three small audits with the CPU's, and runs the benchmark.
It takes under ten minutes, uses no network, and leaves your cache alone.
Exit status: 0 all passed, 1 a step failed or ran out of time, 2 could not run.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 560  # for all steps together
PACKAGES = ("torch", "triton", "numpy", "scipy", "pandas", "scikit-learn", "loky", "pytest")


def tests(device: str) -> bool:
    import pytest

    files = ["tests/fleet/test_cuda.py", "tests/kernels/test_triton.py"]
    on_gpu = "not interpreter and not compiles"
    return pytest.main([*files, "-k", on_gpu, "-q", "--tb=short", "-p", "no:cacheprovider"]) == 0


def kernels(device: str) -> bool:
    import numpy as np
    import torch

    from ulib.kernels import epsilon, kde, nearest
    from ulib.kernels.device import fused_kernels

    rng = np.random.default_rng(0)
    first, second, queries = rng.normal(size=(3, 500, 48))
    start, length = rng.integers(8, size=queries.shape), rng.integers(20, 41, len(queries))
    windows = [kde.Windows(values, start, length) for values in (first, second)]
    points = torch.tensor(rng.normal(size=(5000, 96)), dtype=torch.float32)
    calls = {
        "held-out density": lambda on: kde.kde_log_ratio(queries, *windows, device=on),
        "threshold sweep": lambda on: epsilon.epsilon_sweep(first + 0.5, second, device=on),
        "nearest test": lambda on: nearest.nearest(*points.to(on).split(3000))[0].cpu().numpy(),
    }
    print("Kernels:", "Triton's" if fused_kernels(torch.device(device)) else "PyTorch's, without Triton")
    gaps = []
    for name, call in calls.items():
        found, expected = call(device), call("cpu")
        gaps.append(np.max(np.abs(found - expected) / np.abs(expected).clip(min=1)))
        print(f"{name:18} largest gap from the CPU {gaps[-1]:.1e} (limit 1e-03)")
    return all(gap <= 1e-3 for gap in gaps)


def audits(device: str) -> bool:
    """A stacked model with a built-in method, then a user's own, in full and in few trainings."""
    import torch
    from sklearn.datasets import load_digits
    from torch import nn

    import ulib

    def dense() -> nn.Module:
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def convolutional() -> nn.Module:
        layers = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10)
        return nn.Sequential(nn.Unflatten(1, (1, 8, 8)), *layers)

    def train(model: nn.Module, loader: object, epochs: int = 5) -> None:
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(epochs):
            for x, y in loader:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()

    def own_method(model: nn.Module, retain: object, forget: object, validation: object) -> None:
        train(model, retain, epochs=1)

    x, y = load_digits(return_X_y=True)
    cases = [
        (dense, "finetune", {"shadows": 24}),
        (convolutional, own_method, {"shadows": 12, "train": train}),
        (convolutional, own_method, {"trainings": 8, "stop_early": False, "train": train}),
    ]
    agreed = True
    for factory, unlearn, options in cases:
        tables = {}
        for side, on in {"GPU": device, "CPU": "cpu"}.items():
            start = time.perf_counter()
            report = ulib.audit(factory, (x / 16, y), unlearn, device=on, workers=1, **options)
            print(f"{factory.__name__} model on {on}: {report.verdict}, {time.perf_counter() - start:.0f} s")
            rows = report.table.query(
                "metric == 'test_accuracy' or (metric == 'auc' and attack in ('ruli_privacy', 'pooled'))"
            )
            tables[side] = rows.set_index(["method", "metric"])["value"]
        table = tables["GPU"].to_frame("GPU").assign(CPU=tables["CPU"])
        table["within 0.03"] = (table["GPU"] - table["CPU"]).abs() <= 0.03
        print(table.round(4).to_string(), end="\n\n")
        agreed &= len(table) == (5 if "trainings" in options else 6) and table["within 0.03"].all()
    return bool(agreed)


def benchmark(device: str) -> bool:
    """One workload at a time, so that a failure or the time limit spares the others' figures."""
    from ulib.bench import suite
    from ulib.bench.machine import stand_in
    from ulib.bench.summary import markdown

    agreed, images = True, stand_in()
    for name in [*suite.WORKLOADS, "scaling"]:
        rounds = 3 if name in ("attack", "epsilon") else 1  # a kernel's first round may compile it
        try:
            report = suite.benchmark(device=device, only=[name], rounds=rounds, images=images)
        except Exception:
            traceback.print_exc()
            agreed = False
            continue
        print(markdown(report) or report.table.dropna(axis=1, how="all").round(2).to_string(index=False))
        print(*report.reasons, f"({name} took {report.provenance['seconds']:.0f} s)", sep="\n", end="\n\n")
        agreed &= not any("the ways disagree" in reason for reason in report.reasons)
    return agreed


# Each step, and the most seconds that it may take.
STEPS = {tests: 240, kernels: 90, audits: 150, benchmark: SECONDS}


def machine() -> str | None:
    """The GPU and the software, or None if PyTorch sees no GPU."""
    import torch

    if not torch.cuda.is_available():
        return None
    gpu, versions = torch.cuda.get_device_properties(0), []
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        commit = subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL)
        versions.append(f"ulib at {commit.strip()}")
    return (
        f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, compute capability {gpu.major}.{gpu.minor}, CUDA "
        f"{torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}. {platform.system()}, "
        f"{os.cpu_count()} CPUs, Python {platform.python_version()}, {', '.join(versions)}."
    )


def run_step(name: str, seconds: float) -> tuple[str, str]:
    """The outcome and the output of a step, run in a process of its own since a CUDA fault spoils one."""
    with tempfile.TemporaryDirectory(prefix="ulib-gpu-check-", ignore_cleanup_errors=True) as folder:
        settings = {"ULIB_CACHE": folder, "ULIB_SCHEDULER": "", "HF_HUB_OFFLINE": "1", "MPLBACKEND": "agg"}
        settings |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        command, log = [sys.executable, str(Path(__file__).resolve()), "--step", name], Path(folder, "log")
        with log.open("wb") as file:
            try:
                options = {"cwd": ROOT, "env": os.environ | settings, "stdout": file, "stderr": file}
                outcome = (
                    "FAILED" if subprocess.run(command, timeout=seconds, **options).returncode else "passed"
                )
            except subprocess.TimeoutExpired:
                outcome = "OUT OF TIME"
        output = log.read_text("utf-8", errors="replace").strip()
    return outcome, output.replace(str(ROOT), ".").replace(str(Path.home()) + os.sep, "~" + os.sep)


def check(out: Path, about: str) -> bool:
    """Run the steps. `out` is rewritten after each, so a check that is stopped still tells something."""
    deadline = time.monotonic() + SECONDS
    lines, logs = {step.__name__: "not run | " for step in STEPS}, []

    def write() -> None:
        table = "\n".join(f"| {name} | {line} |" for name, line in lines.items())
        parts = ["# ulib's GPU check", about, f"| step | outcome | seconds |\n|---|---|---|\n{table}", *logs]
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text("\n\n".join(parts) + "\n", "utf-8")

    write()
    for step, most in STEPS.items():
        name, start = step.__name__, time.monotonic()
        outcome, output = run_step(name, min(most, deadline - start))
        lines[name] = f"{outcome} | {time.monotonic() - start:.0f}"
        logs.append(f"## {name}\n\n````\n{output}\n````")
        print(f"{name}: {outcome}", flush=True)
        write()
    return all(line.startswith("passed") for line in lines.values())


def main(arguments: list[str] | None = None) -> int:
    steps = {step.__name__: step for step in STEPS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("gpu-check.md"), metavar="FILE", help="what to write"
    )
    parser.add_argument("--step", choices=steps, help="run only this step, and print its output")
    options = parser.parse_args(arguments)
    sys.path.insert(0, str(ROOT))
    try:
        if (about := machine()) is None:
            print("PyTorch finds no CUDA GPU on this machine, so there is nothing to check.", file=sys.stderr)
            return 2
        import pytest  # noqa: F401

        import ulib.membership  # noqa: F401
    except ImportError as error:
        print(f'{error}. In your copy of ulib, run: pip install ".[gpu]" pytest', file=sys.stderr)
        return 2
    if options.step:
        return 0 if steps[options.step]("cuda") else 1
    try:
        passed = check(options.out, about)
    except OSError as error:
        print(f"Cannot write {options.out}: {error.strerror}. Choose another with --out.", file=sys.stderr)
        return 2
    print(f"Wrote {options.out}. Please send it to us, whatever it says.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
