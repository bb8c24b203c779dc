"""Estimates with intervals, the claims they decide, and how both are shown."""

from ulib.report.claims import Claim, claims_table, judge
from ulib.report.display import color, label, say, show, use_style, wide_table
from ulib.report.intervals import Estimate, mean_interval
from ulib.report.planning import Work, plan
from ulib.report.progress import progress
from ulib.report.results import Picture, Report, publish

__all__ = [
    "Claim",
    "Estimate",
    "Picture",
    "Report",
    "Work",
    "claims_table",
    "color",
    "judge",
    "label",
    "mean_interval",
    "plan",
    "progress",
    "publish",
    "say",
    "show",
    "use_style",
    "wide_table",
]
