"""What every kind of PyTorch model shares: loaders, stored weights and stacking, all through a `Fleet`."""

import inspect
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ulib.errors import UlibError
from ulib.fleet import Compute, Fleet, Loader, Recipe, TextRecipe, derive_seed
from ulib.fleet.jobs import Read, Train
from ulib.fleet.outputs import Logits
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays
from ulib.fleet.training import trainable
from ulib.fleet.weights import copy_model
from ulib.kernels.device import without_tf32
from ulib.tasks.task import Task
from ulib.tasks.views import Views


class NetworkTask(Task):
    """A subclass gives its default training, and says what to read from a batch of outputs."""

    def default_training(self, rows: int) -> tuple[Train, str]:
        raise NotImplementedError

    def read_outputs(self) -> Read:
        raise NotImplementedError

    def views(self, targets: int) -> Views:
        raise NotImplementedError

    def build(self, number: int = 0) -> nn.Module:
        with seeded(derive_seed(number)):
            factory = self.factory
            model = factory() if callable(factory) and not isinstance(factory, nn.Module) else None
        if not isinstance(model, nn.Module):
            raise UlibError(
                "model_factory must be a function that builds a fresh nn.Module, such as `lambda: Net()`."
            )
        return model

    def build_distinct(self) -> nn.Module:
        model, second = self.build(), self.build(1)
        if set(map(id, trainable(model))) & set(map(id, second.parameters())):
            raise UlibError(
                "model_factory returns the same weights each time, so every model would carry on from the "
                "last. Build the layers inside it, as in `lambda: Net()`, or return a `copy.deepcopy`."
            )
        return model

    def fleet(self, rows: int, validation: np.ndarray, compute: Compute, *, stack: bool = True) -> Fleet:
        if (train := self.options.train) is not None and not isinstance(train, Recipe | TextRecipe):
            for name in self._given().keys() - self._taken().keys():
                warnings.warn(
                    f"{name} is ignored, because your train function has no such parameter.", stacklevel=4
                )
        fleet = Fleet(
            self.data,
            self.factory,
            self._training(rows)[0],
            validation=validation,
            batch_size=self.options.batch_size,
            augment=self.options.augment,
            stack=None if stack else 1,
            compute=compute,
            cache_key=self.options.cache_key,
        )
        return self.reuse.follow(fleet)

    def reader(self, *, views: int = 0) -> Any:
        return self.views(views) if views else self.read_outputs()

    @torch.no_grad()
    @without_tf32()
    def reading(self, model: Any, rows: np.ndarray, device: str) -> Arrays:
        if not isinstance(model, nn.Module):
            raise UlibError("model and before must be nn.Modules. Load saved weights with load_state_dict.")
        model, read = copy_model(model).to(device).eval(), self.read_outputs()
        batches = Loader.over(self.data, rows, batch_size=self.options.batch_size, shuffle=False)
        if self.data.y.ndim == 1:
            model = Logits(model, batches.first_inputs().to(device))
        parts = [read(model(x.to(device)), y.to(device)) for x, y in batches]
        return {name: torch.cat([part[name].cpu() for part in parts]).numpy() for name in parts[0]}

    def recipe(self, rows: int) -> str:
        return self._training(rows)[1]

    def _training(self, rows: int) -> tuple[Train, str]:
        if (train := self.options.train) is None:
            return self.default_training(rows)
        if isinstance(train, Recipe | TextRecipe):
            return (changed := replace(train, **self._given())), repr(changed)
        description = f"your function {getattr(train, '__name__', '')}".strip()
        return (partial(train, **taken) if (taken := self._taken()) else train), description

    def _given(self) -> dict[str, Any]:
        return {
            name: value for name in ("epochs", "lr") if (value := getattr(self.options, name)) is not None
        }

    def _taken(self) -> dict[str, Any]:
        if not callable(train := self.options.train):
            raise UlibError(f"train must be a function f(model, loader) -> model, not {train!r}.")
        given = self._given()
        return {name: given[name] for name in given if name in inspect.signature(train).parameters}
