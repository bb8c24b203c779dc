"""The report of an audit of few trainings. It leads with what a person can act on."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ulib.membership.attacks.pooled import SIGNAL, Pool
from ulib.membership.report.advice import about_method
from ulib.membership.rules.few_trainings import CHANCE, KINDS, MAX_EPSILON, Findings
from ulib.report import Estimate, Picture, Report, color, plot_intervals
from ulib.report.planning import spoken
from ulib.report.verdict import INCONCLUSIVE, LEAK, MET, PASS, RULES, fold

VIEWS = {
    SIGNAL: "the input itself",
    "neighbours": "the input's neighbours",
    "output": "the whole output",
    "relearning": "after relearning",
    "8_bits": "weights rounded to 8 bits",
    "4_bits": "weights rounded to 4 bits",
}


def report_pooled(found: Findings, method: str, tuned: int = 0, seconds: float | None = None) -> Report:
    """`tuned` is the trainings that tuning took, and `seconds` what one more would."""
    evidence, rows = found.evidence, []
    for name, pool in found.pools.items():
        rows += _rows(found, pool, method=method, attack=name)
        rows.append(found.trace(name).row("trace", method=method, attack=name))
    for name, pool in found.controls.items() if method != "identity" else ():
        rows += _rows(found, pool, method="identity", attack=name)
    rows += [row for name, game in found.own.items() for row in game.rows(method=method, attack=name)]
    notes = [
        "ε is a lower bound, at 95% confidence and δ = 0, on the ε with which training and then unlearning "
        "hides whether one of these targets was in the data. It is about the most exposed of them, not a "
        "typical example."
    ]
    if absent := [view for key, view in VIEWS.items() if key not in _columns(pool)]:
        notes.append(
            f"These views were not run, since they do not fit the model or the evidence: {'; '.join(absent)}."
        )
    if evidence.accuracy is None or evidence.reference_accuracy is None:
        notes.append("Test accuracy was not checked: the evidence lacks `accuracy` or `reference_accuracy`.")
    views, exposed = _views(found), _most_exposed(found)
    leak = _where(found, views, exposed) if found.verdict == LEAK else []
    power = _power(found, method, rows) if found.verdict == PASS else []
    ruling = fold(found.rules, if_leak=leak, if_pass=power)
    change = [_change(found, tuned, seconds)] if found.verdict == INCONCLUSIVE else []
    pictures = [
        Picture(
            "How well each view, beside the input itself, tells forgotten targets from ones never trained "
            "on, with 95% intervals. An AUC of 0.5 is chance.",
            partial(
                plot_intervals,
                views.assign(metric=views["pool"]),
                "view",
                titles={kind: f"AUC on {kind}" for kind in views["pool"]},
                lines=0.5,
                sharex=True,
                colors=lambda _: color("pooled"),
            ),
        ),
        Picture(
            "How far each model's confidence in a target lies from what the references predict. Where a "
            "model forgot, the two curves coincide, out to their ends.",
            partial(_draw_surprise, found),
        ),
    ]
    shown = views[["pool", "view"]].assign(
        auc=[f"{Estimate(*row):.3f}" for row in views[list(Estimate._fields)].to_numpy()],
        epsilon=views["epsilon"],
    )
    return Report(
        title="Membership attacks",
        table=pd.DataFrame(rows),
        verdict=ruling.verdict,
        reasons=[_lead(found), *change, *ruling.reasons],
        notes=notes,
        next_steps=about_method(ruling.verdict, ruling.rules, few=True, change="".join(change)),
        procedure=_procedure(found),
        details={RULES: ruling.rules, "Views": shown, "Examples most at risk": exposed},
        pictures=pictures,
        parameters={"trainings": tuned + found.trainings},
        evidence=evidence,
    )


def _procedure(found: Findings) -> str:
    targets = " and ".join(f"{len(pool.names):,} {KINDS[name]}" for name, pool in found.pools.items())
    views = "; ".join(VIEWS.get(view, view) for view in _columns(next(iter(found.pools.values()))))
    return (
        f"We audited unlearning with {found.trainings} trained models, {found.evidence.models} of them "
        f"shadows and the rest references. A coin decided for each of {targets} whether a shadow trained on "
        f"it and forgot it, or never saw it. We guessed the coins from these views: {views}. A ridge "
        "regression gave the AUC, with a 95% interval, and bets on the guesses (Steinke et al., 2023) gave "
        "a lower bound on ε."
    )


def _rows(found: Findings, pool: Pool, **labels: str) -> list[dict]:
    singles = {"p_value": found.p_value(pool), "epsilon": found.epsilon(pool)}
    return pool.decisions.rows(**labels) + [
        Estimate(value).row(name, **labels) for name, value in singles.items()
    ]


def _lead(found: Findings) -> str:
    traces = {KINDS[name]: found.trace(name) for name, pool in found.controls.items() if found.leaks(pool)}
    shares = " and ".join(f"{trace:.0%} on {kind}" for kind, trace in traces.items() if trace.status == "ok")
    p, epsilon = min(map(found.p_value, found.pools.values())), max(map(found.epsilon, found.pools.values()))
    return (
        (
            f"Of the trace that training left, there remains {shares}"
            if shares
            else "Training left no clear trace"
        )
        + (f"; p = {p:.2g}" if p > 1e-12 else "; p < 1e-12")
        + f" against exact unlearning; ε ≥ {epsilon:.2f} for hiding whether a target was trained on."
    )


def _columns(pool: Pool) -> dict[str, list[int]]:
    """A view may have several readings, whose names start with its own and a space."""
    columns: dict[str, list[int]] = {}
    for column, name in enumerate(pool.views):
        columns.setdefault(name.split(" ")[0], []).append(column)
    return {name: columns[name] for name in {**VIEWS, **columns} if name in columns}


def _views(found: Findings) -> pd.DataFrame:
    return pd.DataFrame(
        {"pool": KINDS[name], "view": VIEWS.get(view, view), "epsilon": found.epsilon(pool, views=columns)}
        | pool.only(sorted({0, *columns})).decisions.auc()._asdict()
        for name, pool in found.pools.items()
        for view, columns in _columns(pool).items()
    )


def _most_exposed(found: Findings) -> pd.DataFrame:
    tables = []
    for name, pool in sorted(found.pools.items(), key=lambda item: not found.leaks(item[1])):
        wealth = pool.bets.log_wealth(0)
        end, view = (
            np.unravel_index(wealth.argmax(), wealth.shape) if wealth.max() > -np.log(CHANCE) else (0, 0)
        )
        surprise = np.where(pool.heads, pool.surprise[..., view] * (1 - 2 * end), -np.inf).max(0)
        table = pd.DataFrame(
            {"example": pool.names, "pool": KINDS[name], "exposure": surprise, "forgotten": pool.heads.sum(0)}
        )
        tables.append(table[table["forgotten"] > 0].sort_values("exposure", ascending=False, kind="stable"))
    table, evidence = pd.concat(tables, ignore_index=True), found.evidence
    if evidence.person is not None:
        return table.rename(columns={"example": "person"})
    if evidence.label is not None:
        table.insert(
            1, "label", table["example"].map(dict(zip(evidence.units()[0], evidence.label, strict=True)))
        )
    return table


def _where(found: Findings, views: pd.DataFrame, exposed: pd.DataFrame) -> list[str]:
    clear = views[(views["low"] > 0.5 + found.limits.auc_margin) | (views["epsilon"] > MAX_EPSILON)]
    names = list(dict.fromkeys(clear.sort_values(["value"], ascending=False)["view"]))
    if VIEWS[SIGNAL] in names:
        where = f"Found by looking at: {VIEWS[SIGNAL]}" + (
            f", and {len(names) - 1} more views." if names[1:] else "."
        )
    elif any(found.failed_run(pool) for pool in found.pools.values()) and not names:
        where = f"Found by looking at: {VIEWS[SIGNAL]}, run by run."
    else:
        where = (
            "The input itself shows no clear leak. Found by looking at: "
            f"{'; '.join(names) or 'the views together'}."
        )
    # Row numbers may go into the reasons, which are filed in results.json, but names may not.
    numbered = "example" in exposed and exposed["example"].dtype.kind == "i"
    listed = f"The table of examples at risk lists the most exposed {exposed['pool'][0]}" + (
        f": rows {', '.join(map(str, exposed['example'][:5]))}." if numbered else "."
    )
    return [where, listed, *(rule.reason for rule in found.faults if rule.outcome != MET)]


def _power(found: Findings, method: str, rows: list[dict]) -> list[str]:
    share, examples, runs = found.skipped_share(), found.exposed_examples(), found.evidence.models
    for metric, value in {"skipped_share": share, "exposed_examples": examples}.items():
        rows.append(
            (Estimate(value) if value else Estimate(status="unresolved")).row(
                metric, method=method, attack="power"
            )
        )
    caught = [f"skips {100 * share:g}% of requests"] if share else []
    caught += [f"leaves the {examples} most memorised targets exposed"] if examples else []
    reasons = [
        f"This audit would have caught a method that {', or that '.join(caught) or 'does nothing'}. Smaller "
        "failures may pass.",
        f"It saw {runs} runs, so it misses a method that fails in one run of ten {0.9**runs:.0%} of the "
        "time. Catching that takes the full audit, without `trainings`.",
    ]
    for name, control in found.controls.items():
        if not found.leaks(control):
            other = next(kind for key, kind in KINDS.items() if key != name)
            reasons.append(
                f"PASS covers {other} only: {KINDS[name]} show no clear leak even before unlearning."
            )
    return reasons


def _change(found: Findings, tuned: int, seconds: float | None) -> str:
    if faults := [rule for rule in found.faults if rule.outcome != MET]:
        return f"To settle it, mend the rule `{faults[0].rule}` below. More trainings would not give PASS."
    used = tuned + found.trainings
    if shadows := found.settling_shadows():
        needed = tuned + 2 + shadows
        cost = "" if seconds is None else f", about {spoken((needed - used) * seconds)}"
        return (
            f"To settle it, set trainings={needed}: {needed - used} more{cost}, if the estimates hold. What "
            "was trained is reused."
        )
    if min(map(found.p_value, found.pools.values())) <= CHANCE:
        return (
            "To settle it, unlearn harder, which needs no new training. The trace is too small for LEAK, "
            "and rules out PASS."
        )
    return (
        "To settle it, audit more targets (`forget`, `canaries`), or train for longer, so that there is more "
        f"to forget. That means training all {used} models again."
    )


def _draw_surprise(found: Findings) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots(1, len(found.pools), sharey=True, squeeze=False)[0]
    for ax, (name, pool) in zip(axes, found.pools.items(), strict=True):
        for side, (what, look) in enumerate({"Never trained on": INCONCLUSIVE, "Forgotten": LEAK}.items()):
            if (pool.heads == side).any():
                ax.ecdf(
                    pool.surprise[..., 0][pool.heads == side],
                    complementary=True,
                    color=color(look),
                    label=what,
                )
        ax.set(
            title=KINDS[name].capitalize(),
            xlabel="Confidence above the references', in deviations",
            yscale="log",
        )
    axes[0].set_ylabel("Share of targets beyond")
    axes[0].legend(loc="lower left")
    return figure
