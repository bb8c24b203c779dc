"""The timings as a report, and as a Markdown table."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ulib.bench.race import WAYS, Result
from ulib.bench.scaling import plot_scaling
from ulib.report import Estimate, Picture, Report, mean_interval

TARGETS = {"mlp_fleet": 12, "cnn_fleet": 3.5, "comparison": 8, "attack": 300, "epsilon": 50, "gradients": 5}
TARGET_SHARE_OF_PEAK = 0.7
_TABLE = "Speed"


def summarise(
    results: Mapping[str, Result],
    scaling: pd.DataFrame | None,
    start_up: float | None,
    notes: list[str],
    parameters: dict[str, Any],
    provenance: dict[str, Any],
) -> Report:
    rows = [row for name, result in results.items() for row in _rows(name, result)]
    details, pictures, reasons = {}, [], [f"Measured on {provenance['hardware']}."]
    if results:
        details[_TABLE] = pd.DataFrame([_line(*item) for item in results.items()])
        details["What was timed"] = pd.DataFrame([way for item in results.items() for way in _ways(*item)])
        caption = (
            "How many times faster ulib does the same work: the median round, with a line over all rounds. "
            "The targets are for two CPU cores."
        )
        pictures.append(Picture(caption, partial(_plot_speedups, results)))
        reasons += [line for name, result in results.items() for line in _remarks(name, result)]
    if start_up is not None:
        rows.append(Estimate(start_up).row("seconds", workload="start_up"))
        reasons.append(_start_up(start_up, results))
    if scaling is not None:
        for one in scaling.to_dict("records"):
            labels = {"workload": f"scaling_{one['quantity']}", "size": one["size"]}
            rows += [Estimate(one[metric]).row(metric, **labels) for metric in ("seconds", "peak_mb")]
        caption = (
            "An audit of digit MLPs on one worker, from an empty cache. It starts at 24 shadows, 120 audited "
            "examples and one method, and one of the three grows. Memory is the whole process's, or on CUDA "
            "the GPU's."
        )
        pictures.append(Picture(caption, partial(plot_scaling, scaling)))
    limits = [
        "A way that was timed on a share of the models or examples has its time scaled to all of them.",
        "The targets are for two CPU cores. Other programs running at the same time spoil every figure.",
    ]
    return Report(
        title="ulib bench",
        table=pd.DataFrame(rows),
        reasons=reasons + notes,
        notes=limits,
        details=details,
        pictures=pictures,
        parameters=parameters,
        provenance=provenance,
    )


def markdown(report: Report) -> str:
    """The report's main table, or nothing if only the scaling was measured."""
    if (table := report.details.get(_TABLE)) is None:
        return ""
    lines = [list(table), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _median(rounds: np.ndarray) -> Estimate:
    """The median, with Student's interval for the mean logarithm."""
    logs = mean_interval(np.log(rounds))
    return Estimate(float(np.median(rounds)), float(np.exp(logs.low)), float(np.exp(logs.high)))


def _rows(name: str, result: Result) -> list[dict[str, Any]]:
    def if_equal(rounds: np.ndarray) -> Estimate:
        return _median(rounds) if result.agrees else Estimate(status="undefined")

    estimates = {
        "speedup": if_equal(result.speedup("baseline")),
        "speedup_over_alternative": if_equal(result.speedup("alternative")),
        **({"share_of_peak": if_equal(result.share_of_peak())} if result.workload.flops else {}),
        **{f"{way}_seconds": _median(result.seconds[way]) for way in WAYS},
        "difference": Estimate(result.difference),
    }
    return [estimate.row(metric, workload=name) for metric, estimate in estimates.items()]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:#.2g}"


def _spread(rounds: np.ndarray) -> str:
    middle = f"{_figure(float(np.median(rounds)))}×"
    return f"{middle} ({_figure(rounds.min())}–{_figure(rounds.max())})" if len(rounds) > 1 else middle


def _met(rounds: np.ndarray, target: float) -> str:
    return "met" if np.median(rounds) >= target else "missed"


def _line(name: str, result: Result) -> dict[str, str]:
    speedup = result.speedup("baseline")
    ratios = {
        "against the baseline": _spread(speedup),
        "target": f"{TARGETS[name]}×, {_met(speedup, TARGETS[name])}",
        "against the alternative": _spread(result.speedup("alternative")),
    }
    return {
        "workload": name,
        **{f"{way} (s)": _figure(float(np.median(result.seconds[way]))) for way in WAYS[:2]},
        **(ratios if result.agrees else dict.fromkeys(ratios, "outputs differ")),
    }


def _ways(name: str, result: Result) -> list[dict[str, str]]:
    workload = result.workload
    check = f"{workload.compared}: {result.difference:.2g}, of {workload.tolerance:g} allowed"
    ways = [(way, f"{getattr(workload, way).description}. Timed on {result.share[way]:.0%}.") for way in WAYS]
    parts = [("work", f"{workload.work}."), *ways, ("check", f"The {check}.")]
    return [{"workload": name, "part": part, "description": text} for part, text in parts]


def _remarks(name: str, result: Result) -> list[str]:
    workload = result.workload
    if not result.agrees:
        return [
            f"{name} has no ratio, because the ways disagree: the {workload.compared} is "
            f"{result.difference:.2g}, and {workload.tolerance:g} is allowed."
        ]
    if not workload.flops:
        return []
    share = result.share_of_peak()
    return [
        f"{name} runs at {np.median(share):.0%} of the matrix-product rate of "
        f"{np.median(result.peak_flops) / 1e9:,.0f} GFLOP/s (target {TARGET_SHARE_OF_PEAK:.0%}, "
        f"{_met(share, TARGET_SHARE_OF_PEAK)})."
    ]


def _start_up(seconds: float, results: Mapping[str, Result]) -> str:
    text = f"Starting the workers took {seconds:.1f} s. It is paid once a process, and is in no ratio"
    if (shortest := results.get("mlp_fleet")) and shortest.agrees:
        cold = np.median(shortest.seconds["baseline"] / (shortest.seconds["ulib"] + seconds))
        text += f"; with it, mlp_fleet would be {_figure(float(cold))}×"
    return f"{text}."


def _plot_speedups(results: Mapping[str, Result]) -> Figure:
    figure = Figure(figsize=(8.5, 1.4 + 0.55 * len(results)))
    axes = figure.subplots()
    shown = [(row, name, result) for row, (name, result) in enumerate(results.items()) if result.agrees]
    looks = {
        "baseline": ("against usual practice", -0.16),
        "alternative": ("against the best simple way", 0.16),
    }
    for number, (way, (legend, shift)) in enumerate(looks.items()):
        axes.plot([], [], "o-", color=f"C{number}", label=legend)
        for row, name, result in shown:
            rounds, height = result.speedup(way), row + shift
            axes.plot([rounds.min(), rounds.max()], [height] * 2, color=f"C{number}")
            axes.plot(middle := float(np.median(rounds)), height, "o", color=f"C{number}")
            place = (max(rounds.max(), TARGETS[name] * (way == "baseline")), height)
            axes.annotate(f"{_figure(middle)}×", place, (8, 0), textcoords="offset points", va="center")
    targets = [TARGETS[name] for name in results]
    axes.plot(targets, np.arange(len(results)) - 0.16, "|", color="black", markersize=9, label="target")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="times faster", ylim=(len(results) - 0.5, -0.5), xmargin=0.1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.set_yticks(range(len(results)), list(results))
    figure.legend(loc="outside upper center", ncols=3)
    return figure
