"""Unlearning algorithms. Each is `f(model, retain, forget, validation, **settings) -> model`."""

from ulib.unlearning.catalogue import apply, method, text_method
from ulib.unlearning.cheats import cheat

__all__ = ["apply", "cheat", "method", "text_method"]
