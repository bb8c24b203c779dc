"""Unlearning algorithms. Each is `f(model, retain, forget, validation, **settings) -> model`."""

from ulib.unlearning.catalogue import method
from ulib.unlearning.text import text_method

__all__ = ["method", "text_method"]
