"""Estimates with intervals, the rules and claims that they decide, and how all are shown."""

from ulib.report.claims import Claim, Claims, claims_table, judge
from ulib.report.contents import Picture
from ulib.report.display import BLUE, GREY, INK, RED, color, label, listed, say, show, use_style, wide_table
from ulib.report.intervals import Estimate, least, mean_interval, mean_table
from ulib.report.planning import Band, Work, check_ranges, needed_to_settle, plan
from ulib.report.plots import plot_intervals
from ulib.report.progress import progress
from ulib.report.pseudonyms import Pseudonyms, mention
from ulib.report.results import Report, publish
from ulib.report.subject import subject_of
from ulib.report.verdict import Rule, verdict_of

__all__ = [
    "BLUE",
    "GREY",
    "INK",
    "RED",
    "Band",
    "Claim",
    "Claims",
    "Estimate",
    "Picture",
    "Pseudonyms",
    "Report",
    "Rule",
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
    "mention",
    "needed_to_settle",
    "plan",
    "plot_intervals",
    "progress",
    "publish",
    "say",
    "show",
    "subject_of",
    "use_style",
    "verdict_of",
    "wide_table",
]
