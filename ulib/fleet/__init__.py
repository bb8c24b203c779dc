"""Models, and training many of them at once."""

from ulib.fleet.caching import cached_map
from ulib.fleet.compute import Compute
from ulib.fleet.fleet import Fleet
from ulib.fleet.history import weights_by_epoch
from ulib.fleet.jobs import Context, Method, Shadow
from ulib.fleet.loader import Loader
from ulib.fleet.models.driving import Episodes, Scenario, drive, driving_policy
from ulib.fleet.models.pretrained import Backbone
from ulib.fleet.models.text import LanguageModel, read_span
from ulib.fleet.models.vision import model_factory
from ulib.fleet.muon import MuonRecipe
from ulib.fleet.readings import Readings
from ulib.fleet.seeds import derive_seed
from ulib.fleet.text.encoding import Encoder, token_dataset
from ulib.fleet.text.training import TextRecipe
from ulib.fleet.training import Recipe

__all__ = [
    "Backbone",
    "Compute",
    "Context",
    "Encoder",
    "Episodes",
    "Fleet",
    "LanguageModel",
    "Loader",
    "Method",
    "MuonRecipe",
    "Readings",
    "Recipe",
    "Scenario",
    "Shadow",
    "TextRecipe",
    "cached_map",
    "derive_seed",
    "drive",
    "driving_policy",
    "model_factory",
    "read_span",
    "token_dataset",
    "weights_by_epoch",
]
