"""Unlearning algorithms. Each is `f(model, retain, forget, validation, **settings) -> model`."""

from ulib.unlearning.catalogue import apply, method, text_method

__all__ = ["apply", "method", "text_method"]
