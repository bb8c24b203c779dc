"""How a fleet builds, trains, stores and reads PyTorch models."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ulib.data.dataset import Dataset, as_inputs
from ulib.errors import UlibError
from ulib.fleet.compute import Compute
from ulib.fleet.fingerprint import Fingerprint, fingerprint
from ulib.fleet.jobs import Identity, Query, Read, Train, returned
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import Logits, output_tensor, plain, read_classifier, read_posteriors
from ulib.fleet.readings import Readings
from ulib.fleet.rehearsal import Rehearsal, sample
from ulib.fleet.seeds import derive_seed, seeded
from ulib.fleet.stack import Stack, stack_size
from ulib.fleet.store import Arrays
from ulib.fleet.training import Recipe
from ulib.fleet.weights import load_weights, trained_weights
from ulib.kernels.device import without_tf32

ReadBatch = Callable[[nn.Module, Tensor, Tensor], Mapping[str, Tensor]]  # of a model, inputs and labels
Look = Callable[[nn.Module, Loader, Loader], Arrays]  # the views, of the viewed and the retained examples


def from_outputs(read: Read, model: nn.Module, x: Tensor, y: Tensor) -> Mapping[str, Tensor]:
    return read(model(x), y)


read_logits = partial(from_outputs, read_classifier)


@dataclass(frozen=True)
class NetworkTrainer:
    """A `Trainer` of `nn.Module`s, whose examples are a `Loader`."""

    data: Dataset
    factory: Callable[[], nn.Module]
    train: Train
    batch_size: int
    augment: bool
    device: str
    read_batch: ReadBatch = read_logits
    look: Look | None = None

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UlibError(f"batch_size must be at least 1, not {self.batch_size}.")
        if self.augment and self.data.x.ndim != 4:
            raise UlibError(
                f"augment shifts and flips images, which {self.data.name} does not hold. Turn it off."
            )

    def identify(self, validation: np.ndarray, compute: Compute) -> Identity:
        model = fresh_network(self.factory, derive_seed(0))
        device = torch.device(self.device)
        types = {self.data.x.dtype, *(weight.dtype for weight in model.parameters())}
        if device.type == "mps" and torch.float64 in types:
            raise UlibError("mps has no float64. Make the model and its inputs float32, or choose the cpu.")
        # The factory counts by the model it makes, so one that loads weights from a file is keyed by them.
        settings = self.batch_size, self.augment, device.type, compute.bfloat16
        parts = type(self), self.data, model, self.train, *settings
        rehearsal = None
        if self.data.redraws or not _all_ours(model, self.train):
            classes = len(self.data.classes) if self.data.y.ndim == 1 else 0
            rows = sample(self.data, validation, int(np.clip(classes, 64, 256)))
            rehearsal = Rehearsal(_rehearse, rows, sum(weight.numel() for weight in model.parameters()))
        stack = stack_size(model, 4 * self.batch_size * self.data.x[0].numel(), device, compute.memory)
        return Identity(type(model).__name__, parts, rehearsal, stack)

    @property
    def stacks(self) -> bool:
        """Only a recipe is known to suit a stack, and to leave the layers as they were."""
        return isinstance(self.train, Recipe) and self.train.stacks

    @property
    def reader(self) -> tuple[ReadBatch, Look | None]:
        return self.read_batch, self.look

    def resident(self) -> Self:
        x = self.data.x.to(self.device)
        y = self.data.y.to(self.device)
        return replace(self, data=replace(self.data, x=x, y=y))

    def build(self, seeds: Sequence[int], weights: Sequence[Arrays] = ()) -> nn.Module:
        """A model for each seed, fresh or with stored weights; several come as one stack."""
        models = [fresh_network(self.factory, seed) for seed in seeds]
        for model, arrays in zip(models, weights, strict=False):
            load_weights(model, {name: torch.from_numpy(array) for name, array in arrays.items()})
        return (Stack(models) if len(models) > 1 else models[0]).to(self.device)

    def examples(self, rows: Sequence[np.ndarray], seeds: Sequence[int], training: bool = True) -> Loader:
        return Loader.over(
            self.data,
            np.stack(rows),
            batch_size=self.batch_size,
            seed=seeds,
            shuffle=training,
            augment=self.augment and training,
        )

    def fit(self, model: nn.Module, examples: Loader, seed: int) -> nn.Module:
        try:
            return returned(self.train(plain(model), examples), model, "train")
        except RuntimeError as error:
            self._explain(error, model)
            raise

    def weights(
        self, trained: nn.Module, given: nn.Module, seeds: Sequence[int], examples: Loader
    ) -> list[Arrays]:
        """Frozen and tied weights are left out, since the factory makes them again."""
        if isinstance(trained, Stack):
            frozen = {name for name, weight in trained.body.named_parameters() if not weight.requires_grad}
            return [_as_arrays({name: one[name] for name in one.keys() - frozen}) for one in trained.states()]
        # A wrapper, as from torch.compile, Opacus or weight averaging, is stored as the model inside it.
        inside = [one for one in trained.modules() if one is given]
        alike = [one for one in trained.modules() if type(one) is type(given)]
        weights = [_as_arrays(trained_weights([*inside, *alike, trained][0], partial(self.build, seeds)))]
        if not isinstance(self.train, Recipe):
            _check_restored(trained, lambda: self.build(seeds, weights), examples.in_order())
        return weights

    @torch.no_grad()
    @without_tf32()
    def read(self, model: nn.Module, query: Query, retained: np.ndarray) -> Readings:
        models = model.size if isinstance(model, Stack) else 1
        read = partial(from_outputs, query.read) if query.read else self.read_batch
        model = model.to(self.device)
        batches = self.examples([query.rows] * models, [0] * models, training=False)
        classifies = self.data.y.ndim == 1 and not self.data.y.is_floating_point()
        if classifies and query.read in (None, read_classifier, read_posteriors):
            model = Logits(model, batches.first_inputs())
        model.eval()
        answers = [read(model, x, y) for x, y in batches]
        found = _as_arrays(
            {
                name: torch.cat([answer[name].cpu().unflatten(0, (models, -1)) for answer in answers], 1)
                for name in answers[0]
            }
        )
        views = {}
        if query.viewed and self.look:
            viewed = self.examples([query.rows[: query.viewed]], [0], training=False)
            views = self.look(model, viewed, self.examples([retained], [0]))
        each = [{name: array[position] for name, array in found.items()} for position in range(models)]
        return Readings.join([Readings.of(one, views) for one in each])

    def _explain(self, error: RuntimeError, model: nn.Module) -> None:
        """Two of PyTorch's errors that name neither the cause nor the fix."""
        if "sparse" in str(error).lower() and isinstance(self.train, Recipe):
            raise UlibError(
                "The built-in training cannot use sparse gradients. Build the embeddings without "
                "sparse=True, or give your own training as train=."
            ) from error
        inputs = as_inputs(self.data.x[:1]).dtype
        weights = next((weight.dtype for weight in model.parameters()), inputs)
        about_types = re.search(r"dtype|scalar type|Input type", str(error))
        if about_types and inputs.is_floating_point and inputs != weights:
            raise UlibError(
                f"The inputs of {self.data.name} are {inputs}, and the model's weights {weights}. Convert "
                "one to the other's type."
            ) from error


def fresh_network(factory: Any, seed: int) -> nn.Module:
    with seeded(seed):
        model = factory() if callable(factory) and not isinstance(factory, nn.Module) else None
    if not isinstance(model, nn.Module):
        raise UlibError(
            "model_factory must be a function that builds a fresh nn.Module, such as `lambda: Net()`."
        )
    return model


def _all_ours(model: nn.Module, train: Train) -> bool:
    """Whether the hash of the code tells all, so that no rehearsal is needed."""
    layers = list(model.modules())
    known = all(type(one).__module__.startswith(("ulib.", "torch.", "transformers.")) for one in layers)
    hooked = any(one._forward_hooks or one._forward_pre_hooks for one in layers)
    return type(train).__module__.startswith("ulib.") and known and not hooked


def _rehearse(trainer: NetworkTrainer, rows: np.ndarray) -> Any:
    """The weights and some outputs after all of `train`, with four small batches to an epoch."""
    trainer = replace(trainer, batch_size=min(trainer.batch_size, -(-len(rows) // 4))).resident()
    model = trainer.build([0])
    loader = trainer.examples([rows], [0])

    def weights(of: nn.Module) -> Fingerprint:
        return fingerprint([weight.detach() for weight in list(of.parameters()) or of.buffers()])

    before = weights(model)
    with seeded(0):
        model = trainer.fit(model, loader, 0).to(trainer.device).eval()
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise FloatingPointError("the weights are no longer finite")
        with torch.no_grad():
            outputs = model(next(iter(loader.in_order()))[0])
    return None if weights(model) == before else (dict(model.state_dict()), outputs)


@torch.no_grad()
def _check_restored(trained: nn.Module, restore: Callable[[], nn.Module], loader: Loader) -> None:
    """Only weights are stored, so they must make the very model that `train` returned."""

    def answers(model: nn.Module) -> Any:
        with seeded(0):
            outputs = model.to(loader.x.device).eval()(next(iter(loader))[0])
        return output_tensor(outputs) if hasattr(outputs, "logits") else outputs

    try:
        torch.testing.assert_close(answers(restore()), answers(trained), rtol=1e-3, atol=1e-4, equal_nan=True)
    except torch.OutOfMemoryError:
        raise
    except (AssertionError, AttributeError, RuntimeError) as error:
        raise UlibError(
            "The weights of the model that train returned, put into a fresh one, do not give its outputs, so "
            "another model would be audited. train may prune, but not add, replace or quantise layers. Build "
            "those in model_factory, and keep whatever is learnt, such as a temperature, in a parameter or a "
            "buffer."
        ) from error


def _as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    # NumPy has no bfloat16; loading the weights casts them back.
    return {
        name: np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy())
        for name, tensor in tensors.items()
    }
