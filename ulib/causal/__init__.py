"""Causal fuzzing: does a forgotten column still move a black-box model, and along which path?"""

from ulib.causal.explore import Counterfactuals, discover_graph
from ulib.causal.fuzzing import fuzz
from ulib.causal.heart import Heart
from ulib.data.tabular import load_tabular
from ulib.endpoint import Endpoint

__all__ = ["Counterfactuals", "Endpoint", "Heart", "discover_graph", "fuzz", "load_tabular"]
