"""Causal language models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from ulib.data.dataset import Dataset
from ulib.errors import UlibError
from ulib.fleet import TextRecipe, read_span
from ulib.fleet.jobs import Read, Train
from ulib.tasks.network import NetworkTask
from ulib.unlearning.catalogue import TEXT


class TextTask(NetworkTask):
    """A model that predicts each next token of the passages of `load_text`."""

    signal, methods = "log_prob", TEXT

    def default_training(self, rows: int) -> tuple[Train, str]:
        recipe = replace(TextRecipe(epochs=5), **self._given())
        return recipe, f"AdamW at {recipe.lr:g} with linear decay, for {recipe.epochs} epochs"

    def read_outputs(self) -> Read:
        return read_span

    def planted(self, rows: np.ndarray, seed: int) -> Self | None:
        return None

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        sets = list(parts.values())
        if not all(isinstance(one, Dataset) and one.y.shape[1:] == sets[0].y.shape[1:] for one in sets):
            raise UlibError("Give passages of one length, as load_text returns them.")
        x, y = torch.cat([one.x for one in sets]), torch.cat([one.y for one in sets])
        return replace(sets[0], x=x, y=y), [len(one) for one in sets]
