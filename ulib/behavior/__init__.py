"""Behavior-space testing: inputs that are learnt alike lie close together, and tests should reach them all.

`coverage` and `select_tests` run the whole method. Its steps are `read_signals`, `embed`, `Space`,
`estimate_change` and `choose_tests`.
"""

from ulib.behavior.change import Change, estimate_change
from ulib.behavior.coverage import coverage, select_tests
from ulib.behavior.geometry import embed
from ulib.behavior.selection import baseline_choices, choose_tests, neuron_cells, surprise
from ulib.behavior.signals import read_signals
from ulib.behavior.space import Space

__all__ = [
    "Change",
    "Space",
    "baseline_choices",
    "choose_tests",
    "coverage",
    "embed",
    "estimate_change",
    "neuron_cells",
    "read_signals",
    "select_tests",
    "surprise",
]
