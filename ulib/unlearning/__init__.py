"""Unlearning algorithms. Each is `f(model, retain, forget, validation, **settings) -> model`."""

from ulib.unlearning.catalogue import method

__all__ = ["method"]
