"""Estimates with intervals, the claims they decide, and how both are shown."""

from ulib.report.claims import Claim, Claims, claims_table, judge
from ulib.report.display import color, label, listed, say, show, use_style, wide_table
from ulib.report.intervals import Estimate, least, mean_interval, mean_table
from ulib.report.planning import Work, check_ranges, plan
from ulib.report.plots import plot_intervals
from ulib.report.progress import progress
from ulib.report.results import Picture, Report, publish

__all__ = [
    "Claim",
    "Claims",
    "Estimate",
    "Picture",
    "Report",
    "Work",
    "check_ranges",
    "claims_table",
    "color",
    "judge",
    "label",
    "least",
    "listed",
    "mean_interval",
    "mean_table",
    "plan",
    "plot_intervals",
    "progress",
    "publish",
    "say",
    "show",
    "use_style",
    "wide_table",
]
