"""Models that predict quantities. The smaller a model's error on an example, the surer it is of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ulib.black_box import BlackBox
from ulib.data.dataset import Dataset
from ulib.data.user_data import as_quantities
from ulib.errors import UlibError
from ulib.fleet import Loader, Readings, Recipe
from ulib.fleet.fleet import Rows
from ulib.fleet.networks import ReadBatch
from ulib.fleet.outputs import output_tensor
from ulib.fleet.store import Arrays
from ulib.fleet.training import adam, descend, warm_cosine
from ulib.tasks.estimator import FitOptions, FitTask
from ulib.tasks.task import Task
from ulib.tasks.tensors import TensorOptions, TensorTask
from ulib.tasks.views import Views

# In standard deviations of the targets.
_ACCURATE = 0.5
_FLOOR = 0.05  # keeps the logarithm finite where a tree predicts a target exactly
_NOTE = (
    "This is a regression. Its accuracy is the share of predictions within half a standard deviation of the "
    "target, and its skill is R²."
)


@dataclass(frozen=True, kw_only=True)
class LeastSquares(Recipe):
    """Adam on the mean squared error."""

    def __call__(self, model: nn.Module, loader: Loader) -> nn.Module:
        loss = partial(_squared_error, model)
        return descend(model, adam(model, self.lr), loader, loss, epochs=self.epochs, rate=warm_cosine)


class RegressorTask(FitTask):
    """An estimator whose `predict` gives one number, or one row of numbers, for each example."""

    kind = "a regressor"
    option_type = FitOptions

    def read(self, model: Any, x: Any, y: Any) -> Arrays:
        return _as_arrays(_read_errors(_errors(_ask(model, x), torch.tensor(y), self._spread)))

    def planted(self, rows: np.ndarray, seed: int) -> Self:
        return self._holding(self._x, _with_others_targets(self._y.copy(), rows, seed))

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return as_quantities(y, "the data")

    def _output_views(self, model: Any, x: Any, y: Any) -> Arrays:
        return _as_arrays(_signed(_errors(_ask(model, x), torch.tensor(y), self._spread)))

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        joined = super()._join(parts)
        self._spread = _spread_of(self._y, self)
        return joined


class NetworkRegressorTask(TensorTask):
    """An `nn.Module` that gives one number, or one row of numbers, for each example."""

    kind = "a PyTorch regressor"
    option_type = TensorOptions
    default_recipe = LeastSquares

    def read_batch(self) -> ReadBatch:
        return partial(_read_network, _read_errors, self._spread)

    def views(self) -> Views:
        return Views(
            self.read_batch(), partial(_read_network, _signed, self._spread), _squared_error, rate=0.01
        )

    def planted(self, rows: np.ndarray, seed: int) -> Self:
        return self._holding(self.data.x, _with_others_targets(self.data.y.clone(), rows, seed))

    def read_model(
        self, model: Any, rows: np.ndarray, *, viewed: int = 0, retained: Rows = (), device: str = "cpu"
    ) -> Readings:
        if isinstance(model, nn.Module):
            readings = super().read_model(model, rows, viewed=viewed, retained=retained, device=device)
        else:
            errors = _errors(_ask(model, self._for_black_box(rows)), self.data.y[rows], self._spread)
            readings = Readings.of(_as_arrays(_read_errors(errors)))
        if not np.isfinite(readings.signal).all():
            raise UlibError("The model's predictions are not all finite. Its training has diverged.")
        return readings

    def _join(self, parts: Mapping[str, Any]) -> tuple[Dataset, list[int]]:
        x, targets, redraws = self._joined(parts)
        y = np.concatenate([as_quantities(one, name) for name, one in zip(parts, targets, strict=True)])
        self._spread = _spread_of(y, self)
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        return Dataset("data", x, torch.tensor(y, dtype=dtype), redraws=redraws), [*map(len, targets)]


def _spread_of(y: np.ndarray, task: Task) -> Tensor:
    """The standard deviation of each target, which is the unit of its errors."""
    spread = y.reshape(len(y), -1).std(0)
    if not spread.any():
        raise UlibError(f"Every example has the target {y[0]}. Check which column holds the targets.")
    task.notes.append(_NOTE)
    return torch.from_numpy(np.where(spread > 0, spread, 1))


def _ask(model: Any, x: Any) -> Tensor:
    answers = BlackBox(model).ask(x)
    try:
        predictions = torch.tensor(answers.to_numpy(float))
    except (TypeError, ValueError):
        raise UlibError(f"A regressor must return numbers, not {answers.iloc[0].tolist()}.") from None
    return predictions


def _like(predictions: Tensor, y: Tensor) -> Tensor:
    """Broadcasting `[rows, 1]` against `[rows]` would compare every prediction with every target."""
    if predictions.numel() != y.numel():
        raise UlibError(
            f"For targets of the shape {list(y.shape)}, the model returned {list(predictions.shape)}. A "
            "regressor returns one number for each target."
        )
    return predictions.reshape(y.shape)


def _errors(predictions: Tensor, y: Tensor, spread: Tensor) -> Tensor:
    """`[rows, targets]`, in standard deviations."""
    errors = _like(predictions, y).cpu().double() - y.cpu().double()
    return errors.reshape(len(y), -1) / spread


def _read_errors(errors: Tensor) -> dict[str, Tensor]:
    """The mean of `explained` over examples is R²."""
    size = errors.square().mean(1).sqrt()
    return {"signal": -(size + _FLOOR).log(), "correct": size < _ACCURATE, "explained": 1 - size.square()}


def _signed(errors: Tensor) -> dict[str, Tensor]:
    return {"error": errors.mean(1)}


def _read_network(read: Any, spread: Tensor, model: nn.Module, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    return read(_errors(_predict(model, x), y, spread))


def _predict(model: nn.Module, x: Tensor) -> Tensor:
    weight = next(model.parameters(), x)
    return output_tensor(model(x.to(weight.dtype) if x.is_floating_point() else x))


def _squared_error(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return (_like(_predict(model, x), y) - y).square().mean()


def _with_others_targets(y: Any, rows: np.ndarray, seed: int) -> Any:
    """A canary gets the target of a random example, which its own inputs say nothing about."""
    y[rows] = y[np.random.default_rng(seed).integers(len(y), size=len(rows))]
    return y


def _as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: values.numpy() for name, values in tensors.items()}
