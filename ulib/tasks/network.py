"""What every kind of PyTorch model shares: a factory, a training function and loaders."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from ulib.errors import UlibError
from ulib.fleet import Readings, Recipe, TextRecipe, derive_seed
from ulib.fleet.fleet import Rows
from ulib.fleet.jobs import Query, Train
from ulib.fleet.networks import NetworkTrainer, ReadBatch, fresh_network
from ulib.fleet.training import trainable
from ulib.fleet.weights import copy_model
from ulib.tasks.task import Task, TaskOptions
from ulib.tasks.views import Views


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(TaskOptions):
    train: Train | None = None
    epochs: int | None = None
    lr: float | None = None
    batch_size: int = 64


class NetworkTask(Task):
    """A subclass gives its default training, and says what to read from a batch."""

    options: NetworkOptions

    def default_training(self, rows: int) -> tuple[Train, str]:
        raise NotImplementedError

    def read_batch(self) -> ReadBatch:
        raise NotImplementedError

    def views(self) -> Views:
        raise NotImplementedError

    def build(self, number: int = 0) -> nn.Module:
        return fresh_network(self.factory, derive_seed(number))

    def build_distinct(self) -> nn.Module:
        model = self.build()
        second = self.build(1)
        if set(map(id, trainable(model))) & set(map(id, second.parameters())):
            raise UlibError(
                "model_factory returns the same weights each time, so every model would carry on from the "
                "last. Build the layers inside it, as in `lambda: Net()`, or return a `copy.deepcopy`."
            )
        return model

    def read_model(
        self, model: Any, rows: np.ndarray, *, viewed: int = 0, retained: Rows = (), device: str = "cpu"
    ) -> Readings:
        if not isinstance(model, nn.Module):
            raise UlibError("model and before must be nn.Modules. Load saved weights with load_state_dict.")
        reader = self._trainer(len(self.data), device).resident()
        return reader.read(copy_model(model), Query(rows, rows[:0], viewed), np.asarray(retained, np.int64))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"batch_size": self.options.batch_size}

    def recipe(self, rows: int) -> str:
        return self._training(rows)[1]

    def _trainer(self, rows: int, device: str) -> NetworkTrainer:
        train, _ = self._training(rows)
        return NetworkTrainer(
            self.data,
            self.factory,
            train,
            self.options.batch_size,
            augment=False,
            device=device,
            read_batch=self.read_batch(),
            look=self.views(),
        )

    def _training(self, rows: int) -> tuple[Train, str]:
        """The training function, and a description of it."""
        train = self.options.train
        given = self._given()
        if train is None:
            return self.default_training(rows)
        if isinstance(train, Recipe | TextRecipe):
            recipe = replace(train, **given)
            return recipe, repr(recipe)
        if not callable(train):
            raise UlibError(f"train must be a function f(model, loader) -> model, not {train!r}.")
        for name in given.keys() - inspect.signature(train).parameters.keys():
            raise UlibError(
                f"{name} would play no part, because your train function has no such parameter. Leave "
                f"{name} out, or add it to the function."
            )
        description = f"your function {getattr(train, '__name__', '')}".strip()
        return (partial(train, **given) if given else train), description

    def _given(self) -> dict[str, Any]:
        settings = {"epochs": self.options.epochs, "lr": self.options.lr}
        return {name: value for name, value in settings.items() if value is not None}
