"""A model that can only be asked: a function, a fitted estimator, a booster or a URL."""

from ulib.black_box.adapter import BlackBox
from ulib.black_box.labels_only import labels_only_rules

__all__ = ["BlackBox", "labels_only_rules"]
