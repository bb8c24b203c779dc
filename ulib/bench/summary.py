"""The timings as a report, and as a Markdown table."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ulib.bench.machine import Bench
from ulib.bench.race import WAYS, Result
from ulib.bench.scaling import plot_scaling
from ulib.report import Estimate, Picture, Report, mean_interval, plot_intervals
from ulib.report.export import markdown_table

_SHARE_OF_PEAK = 0.7  # the target
_LIMITS = [
    "A way that was timed on a share of the models or examples has its time scaled to all of them.",
    "The targets are for two CPU cores. Other programs running at the same time spoil every figure.",
]
_SPEED = "How many times faster ulib does the same work: the median round, with a line over all rounds."
_SCALING = (
    "An audit of digit MLPs on one worker, from an empty cache. It starts at 24 shadows, 120 audited "
    "examples and one method, and one of the three grows. Memory is the whole process's, or on CUDA the "
    "GPU's."
)


def summarise(
    results: Mapping[str, Result], scaling: pd.DataFrame | None, bench: Bench, machine: str
) -> Report:
    estimates = {name: _estimates(result) for name, result in results.items()}
    rows = [one.row(metric, workload=name) for name in results for metric, one in estimates[name].items()]
    reasons = [f"Measured on {machine}.", *filter(None, (_remark(*item) for item in results.items()))]
    details, pictures = {}, []
    if results:
        details["Speed"] = pd.DataFrame([_line(*item) for item in results.items()])
        details["What was timed"] = pd.DataFrame([way for item in results.items() for way in _ways(*item)])
        pictures.append(Picture(_SPEED, partial(_plot_speedups, results)))
    if bench.start_up is not None:
        rows.append(Estimate(bench.start_up).row("seconds", workload="start_up"))
        reasons.append(_start_up(bench.start_up, results))
    if scaling is not None:
        rows += scaling.to_dict("records")
        pictures.append(Picture(_SCALING, partial(plot_scaling, scaling)))
    table = pd.DataFrame(rows)
    reasons = reasons + bench.notes
    return Report(
        title="ulib bench", table=table, reasons=reasons, notes=[*_LIMITS], details=details, pictures=pictures
    )


def markdown(report: Report) -> str:
    """The report's main table, or nothing if only the scaling was measured."""
    return markdown_table(report.details["Speed"]) + "\n" if "Speed" in report.details else ""


def _median(rounds: np.ndarray) -> Estimate:
    """The median, with Student's interval for the mean logarithm."""
    return Estimate(float(np.median(rounds)), *np.exp(mean_interval(np.log(rounds))[1:3]))


def _estimates(result: Result) -> dict[str, Estimate]:
    ratios = {
        "speedup": result.speedup("baseline"),
        "speedup_over_alternative": result.speedup("alternative"),
    }
    ratios |= {"share_of_peak": result.share_of_peak()} if result.workload.flops else {}
    return {
        **{name: _median(ratios[name]) if result.agrees else Estimate(status="undefined") for name in ratios},
        **{f"{way}_seconds": _median(result.seconds[way]) for way in WAYS},
        "difference": Estimate(result.difference),
    }


def _figure(value: float | np.floating) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:#.2g}"


def _spread(rounds: np.ndarray) -> str:
    ends = f" ({_figure(rounds.min())}–{_figure(rounds.max())})" if len(rounds) > 1 else ""
    return f"{_figure(np.median(rounds))}×{ends}"


def _met(rounds: np.ndarray, target: float) -> str:
    return "met" if np.median(rounds) >= target else "missed"


def _line(name: str, result: Result) -> dict[str, str]:
    speedup = result.speedup("baseline")
    target = result.workload.target
    ratios = {
        "against the baseline": _spread(speedup),
        "target": f"{target:g}×, {_met(speedup, target)}",
        "against the alternative": _spread(result.speedup("alternative")),
    }
    seconds = {f"{way} (s)": _figure(np.median(result.seconds[way])) for way in WAYS[:2]}
    ratios = ratios if result.agrees else dict.fromkeys(ratios, "outputs differ")
    return {"workload": name} | seconds | ratios


def _ways(name: str, result: Result) -> list[dict[str, str]]:
    ways = {
        way: f"{getattr(result.workload, way).description}. Timed on {result.share[way]:.0%}" for way in WAYS
    }
    parts = {"work": result.workload.work, **ways, "check": result.check}
    return [{"workload": name, "part": part, "description": f"{text}."} for part, text in parts.items()]


def _remark(name: str, result: Result) -> str | None:
    if not result.agrees:
        return f"{name} has no ratio, because the ways disagree. {result.check}."
    if not result.workload.flops:
        return None
    share = result.share_of_peak()
    rate = np.median(result.peak_flops) / 1e9
    text = f"{name} runs at {np.median(share):.0%} of the matrix-product rate of {rate:,.0f} GFLOP/s"
    return f"{text} (target {_SHARE_OF_PEAK:.0%}, {_met(share, _SHARE_OF_PEAK)})."


def _start_up(seconds: float, results: Mapping[str, Result]) -> str:
    text = f"Starting the workers took {seconds:.1f} s. It is paid once a process, and is in no ratio"
    if (shortest := results.get("mlp_fleet")) and shortest.agrees:
        cold = np.median(shortest.seconds["baseline"] / (shortest.seconds["ulib"] + seconds))
        text += f"; with it, mlp_fleet would be {_figure(cold)}×"
    return f"{text}."


def _plot_speedups(results: Mapping[str, Result]) -> Figure:
    colors, rows = {"target": "black", "against the baseline": "C0", "against the alternative": "C1"}, []
    for name, result in results.items():
        ratios = [np.array([result.workload.target]), *map(result.speedup, WAYS[1:])]
        for kind, rounds in zip(colors, ratios, strict=True):
            spread = Estimate(*np.quantile(rounds, [0.5, 0, 1]))
            found = spread if result.agrees else Estimate(status="outputs differ")
            rows.append(found.row("times faster", name=name, kind=kind))
    figure = plot_intervals(pd.DataFrame(rows), hue="kind", lines=1, names=str, colors=colors.__getitem__)
    figure.axes[0].set_xscale("log")
    figure.axes[0].xaxis.set_major_formatter("{x:g}")
    return figure
