"""Why a test is undecided, and what would decide it."""

import math
from typing import NamedTuple

from ulib.causal.model.encoding import MAX_FITTING_ROWS
from ulib.causal.result import ALL, Effect, FuzzResult
from ulib.report import Band, needed_to_settle


class Forecast(NamedTuple):
    reason: str = ""
    remedy: str = ""


def for_effect(result: FuzzResult, effect: Effect) -> Forecast:
    """Tests that are undecided for the same cause share one forecast."""
    if effect.within_sham:
        return _beside_sham(result)
    if effect.wants_rows:
        return _more_rows(result)
    return _more_items(result, effect) if result.versions and effect.exhausted else more_queries(result)


def more_queries(result: FuzzResult) -> Forecast:
    costs = {effect: effect.queries_needed or 0.0 for effect in result.waiting}
    titles = [effect.title for effect in costs]
    if result.real_rows_cost:
        titles.append("the comparison of real rows")
    if not titles:
        return Forecast()
    start = f"Undecided after {result.queries:,} queries: {some(titles, 4, '; ')}."
    if result.varies and any(effect.size.low > result.tolerance for effect in costs):
        return Forecast(
            f"{start} The scorer's own noise is above the tolerance.",
            "Seed the model, or average several of its answers.",
        )
    if close := [effect for effect, cost in costs.items() if math.isinf(cost)]:
        return Forecast(
            f"{start} The effect of {close[0].title}, {close[0].size:.4f}, is so near the tolerance that "
            "deciding would take over a million more queries.",
            "Repair the model, or reconsider the `tolerance`.",
        )
    more = _roughly(sum(costs.values()) + result.real_rows_cost)
    if result.parameters["each_row_once"] and any(effect.exhausted for effect in costs):
        return Forecast(
            f"{start} The rows are used up. Deciding would take roughly {more:,} more queries, on new rows.",
            "Add rows to the table.",
        )
    reason = f"{start} Deciding would take roughly {more:,} more queries"
    if result.failure:
        return Forecast(f"{reason}.")
    reach = max([result.queries + more, *(effect.probes + cost for effect, cost in costs.items())])
    budget = _roughly(1.5 * reach)
    return Forecast(f"{reason}: try a budget of {budget:,}.", f"Audit again with `budget={budget}`.")


def _more_rows(result: FuzzResult) -> Forecast:
    effects = [effect for effect in result.ranked if effect.wants_rows]
    worst = max(effects, key=lambda effect: (effect.subgroup == ALL, effect.floor))
    titles = some([effect.title for effect in effects], 3, "; ")
    reason = f"More rows would help, and more queries hardly would: {titles}."
    if worst.floor > 0:
        reason += (
            f" The effect of {worst.title} is {worst.size.value:.3f}, beside a placebo floor of "
            f"{worst.floor:.3f}."
        )
    # With no effect the estimate is about the floor, so PASS needs a floor of a third of the tolerance.
    rows = 2 * result.fitted_rows * (3 * worst.floor / result.tolerance) ** 2
    remedy = "Add rows to the table."
    if rows > 2 * MAX_FITTING_ROWS:
        remedy = (
            f"To rule out an effect of {result.tolerance:g} takes more rows than a fit uses. Give the true "
            "`equations`, or reconsider the `tolerance`."
        )
    elif rows > 2 * result.fitted_rows:
        remedy += f" To rule out an effect of {result.tolerance:g} takes roughly {_roughly(rows):,} in all."
    if unshown := [" -> ".join(edge) for effect in effects for edge in effect.unshown]:
        reason += f" The table does not show {some(unshown, 4)}."
        remedy = f"Remove from the graph any edge that you know to be absent. {remedy}"
    return Forecast(reason, remedy)


def _beside_sham(result: FuzzResult) -> Forecast:
    worst = max((effect for effect in result.causal if effect.within_sham), key=lambda one: one.size.value)
    start = f"When {result.target} changes {worst.way}, the score moves by {worst.size.value:.3f}."
    if result.inputs and result.inputs.unconfirmed is not None:
        return Forecast()  # a rule of its own says why
    if not result.versions:
        return Forecast(
            f"{start} Editing there and back again moves the score by {worst.sham:.3f}, so the effect may "
            "come from the editor's artefacts.",
            "Use an editor that changes less besides the attributes, or a `tolerance` above its artefacts.",
        )
    if math.isnan(worst.sham):
        return Forecast(
            f"{start} It has no clear direction, so it may come from other differences between the versions.",
            "For a few dozen items, add a version with the same attributes. These show what any rewrite "
            "does.",
        )
    return Forecast(
        f"{start} Versions with the same attributes differ by {worst.sham:.3f}, so the effect may come from "
        "other differences between the versions.",
        f"Add items, or use versions that differ in less besides {result.target}.",
    )


def _more_items(result: FuzzResult, effect: Effect) -> Forecast:
    reason = f"{effect.probes:,} items are too few to tell the effect of {effect.title} from the tolerance."
    needed = needed_to_settle([Band(effect.size, high=result.tolerance)], effect.probes)
    if needed is None:
        return Forecast(reason, "Add many more items, or reconsider the `tolerance`.")
    return Forecast(reason, f"Add items: roughly {_roughly(needed):,} in all should decide it.")


def some(names: list[str], most: int, separator: str = ", ") -> str:
    """The first few distinct names, and how many more there are."""
    names = list(dict.fromkeys(names))
    rest = [f"and {len(names) - most} more"] if len(names) > most else []
    return separator.join([*names[:most], *rest])


def _roughly(count: float) -> int:
    return int(float(f"{count:.2g}"))
