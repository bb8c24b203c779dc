"""Models, and training many of them at once."""

from ulib.fleet.caching import cached_map
from ulib.fleet.fleet import Fleet
from ulib.fleet.jobs import Context, Method, Shadow
from ulib.fleet.loader import Loader
from ulib.fleet.readings import logit_confidence
from ulib.fleet.seeds import derive_seed
from ulib.fleet.training import Recipe
from ulib.fleet.vision import model_factory
from ulib.fleet.workers import Compute

__all__ = [
    "Compute",
    "Context",
    "Fleet",
    "Loader",
    "Method",
    "Recipe",
    "Shadow",
    "cached_map",
    "derive_seed",
    "logit_confidence",
    "model_factory",
]
