"""What a worker does: train originals, or unlearn from them and read the result."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ulib.data.dataset import Dataset
from ulib.errors import UlibError
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import Logits, output_tensor, plain, read_classifier, read_posteriors
from ulib.fleet.seeds import derive_seed, seeded
from ulib.fleet.stack import Stack
from ulib.fleet.store import Arrays
from ulib.fleet.training import Recipe
from ulib.fleet.weights import load_weights
from ulib.kernels.device import without_tf32

Train = Callable[[nn.Module, Any], nn.Module | None]
Read = Callable[[Tensor, Tensor], Mapping[str, Tensor]]
_INITIAL, _TRAINING, _UNLEARNING, _FRESH = range(4)


class Shadow(NamedTuple):
    """One model: its seed, the rows it keeps, and the requests to forget the others, served in turn."""

    seed: int
    retain: np.ndarray
    requests: tuple[np.ndarray, ...] = ()

    def remaining(self, served: int) -> np.ndarray:
        """The training rows that are left once this many requests have been served."""
        return np.sort(np.concatenate([self.retain, *self.requests[served:]]))


@dataclass(frozen=True)
class Method:
    """An unlearning function with its settings. Only a built-in's results are stored.

    A built-in serves many models at once if it `stacks`. Copies that differ in `stream` draw independent
    random numbers.
    """

    name: str
    function: Callable[..., nn.Module | None]
    settings: Mapping[str, Any] = field(default_factory=dict)
    search: Mapping[str, Any] = field(default_factory=dict)
    builtin: bool = False
    stream: int = 0
    stacks: bool = True

    def using(self, **settings: Any) -> "Method":
        """The same method with these settings changed."""
        return replace(self, settings={**self.settings, **settings})

    def all_settings(self) -> dict[str, Any]:
        """The settings that it runs with, its function's defaults included."""
        own = list(inspect.signature(self.function).parameters.values())[4:]
        defaults = {one.name: one.default for one in own if one.default is not one.empty}
        return {name: value for name, value in {**defaults, **self.settings}.items() if name != "context"}

    def apply(self, model: Any, retain: Any, forget: Any, validation: Any, *, context: Any) -> Any:
        """Call the function, and return the unlearned model."""
        extra = {"context": context} if "context" in inspect.signature(self.function).parameters else {}
        if self.builtin and isinstance(forget, Loader) and forget.labels.ndim == 2:
            model = Logits(model, forget.first_inputs())
        result = self.function(model, retain, forget, validation, **self.settings, **extra)
        return plain(_returned(result, model, self.name))


@dataclass(frozen=True)
class Setup:
    """All that the shadows of a fleet have in common."""

    data: Dataset
    factory: Callable[[], nn.Module]
    train: Train
    batch_size: int
    augment: bool
    device: str

    def resident(self) -> "Setup":
        x, y = self.data.x.to(self.device), self.data.y.to(self.device)
        return replace(self, data=replace(self.data, x=x, y=y))

    def build(self, seeds: Sequence[int], states: Sequence[Arrays] = ()) -> nn.Module:
        """A model for each seed, fresh or with stored weights; several come as one stack."""
        models = []
        for position, seed in enumerate(seeds):
            with seeded(seed):
                models.append(self.factory())
            if states:
                weights = {name: torch.from_numpy(array) for name, array in states[position].items()}
                load_weights(models[-1], weights)
        return (Stack(models) if len(models) > 1 else models[0]).to(self.device)

    def original(self, shadows: Sequence[Shadow], states: Sequence[Arrays] = ()) -> nn.Module:
        return self.build([derive_seed(shadow.seed, _INITIAL) for shadow in shadows], states)

    def loader(self, rows: Sequence[np.ndarray], seeds: Sequence[int], training: bool = True) -> Loader:
        return Loader.over(
            self.data,
            np.stack(rows),
            batch_size=self.batch_size,
            seed=seeds,
            shuffle=training,
            augment=self.augment and training,
        )


class Context:
    """What an unlearning function receives if it declares a parameter named `context`.

    Attributes:
        seed: This model's seed for this request. The global generators are already seeded with it.
        device: Where the model and the batches are.
        classes: The number of classes.
    """

    def __init__(self, setup: Setup, seeds: Sequence[int]) -> None:
        self._setup, self._seeds, self._built = setup, seeds, 0
        self._records: dict[str, Tensor] = {}
        self.seed, self.device, self.classes = seeds[0], torch.device(setup.device), len(setup.data.classes)

    def fresh_model(self) -> nn.Module:
        """An untrained model, with a seed of its own."""
        self._built += 1
        return self._setup.build([derive_seed(seed, _FRESH, self._built) for seed in self._seeds])

    def train(self, model: nn.Module, loader: Loader) -> nn.Module:
        """Train as the original was trained."""
        return _returned(self._setup.train(plain(model), loader), model, "train")

    def loader(self, loader: Loader, batch_size: int) -> Loader:
        """The examples of `loader` in batches of another size."""
        return loader.rebatched(batch_size)

    def record(self, name: str, value: Tensor | float) -> None:
        """Keep a number beside this model's result, such as the share of weights that were changed."""
        self._records[name] = torch.as_tensor(value).detach().cpu().float().expand(len(self._seeds))


class Query(NamedTuple):
    """The rows to ask each model about, what to read from its outputs, and the methods' validation rows."""

    rows: np.ndarray
    read: Read
    validation: np.ndarray


def train_originals(setup: Setup, shadows: Sequence[Shadow]) -> list[Arrays]:
    """The trained weights of each shadow. Frozen and tied ones are left out: the factory makes them again."""
    setup = setup.resident()
    seeds = [derive_seed(shadow.seed, _TRAINING) for shadow in shadows]
    model = setup.original(shadows)
    weights = dict(model.named_parameters(remove_duplicate=False))
    frozen = {name for name, weight in weights.items() if not weight.requires_grad}
    owners: dict[int, str] = {}
    ties = {name: owners.setdefault(id(weight), name) for name, weight in weights.items()}
    with seeded(seeds[0]):
        loader = setup.loader([shadow.remaining(0) for shadow in shadows], seeds)
        trained = Context(setup, seeds).train(model, loader)
    if isinstance(trained, Stack):
        state = trained.state_dict()
        state = {name.removeprefix("body."): t for name, t in state.items() if name not in frozen}
        return _per_model(state, len(shadows))
    # A wrapper, as from torch.compile, Opacus or weight averaging, is stored as the model inside it.
    inside = [one for one in trained.modules() if one is model]
    inner = [*inside, *(one for one in trained.modules() if type(one) is type(model)), trained][0]
    state = inner.state_dict()
    state = {name: t for name, t in state.items() if isinstance(t, Tensor) and not t.is_quantized}
    for name, owner in ties.items():
        if name != owner and {name, owner} <= state.keys() and torch.equal(state[name], state[owner]):
            del state[name]
    unchanged = _unchanged(state, setup, shadows[0], frozen)
    states = _per_model({name: t[None] for name, t in state.items() if name not in unchanged}, 1)
    if not isinstance(setup.train, Recipe):
        _check_restored(trained, lambda: setup.original(shadows, states), loader.in_order())
    return states


def _unchanged(after: Mapping[str, Tensor], setup: Setup, shadow: Shadow, frozen: set[str]) -> set[str]:
    """A user's training may thaw a layer for a while, so look before leaving it out."""
    before = setup.original([shadow]).state_dict() if frozen else {}
    return {name for name in frozen & after.keys() if torch.equal(before[name].cpu(), after[name].cpu())}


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


def unlearn_and_read(
    setup: Setup, shadows: Sequence[Shadow], states: Sequence[Arrays], method: Method | None, query: Query
) -> list[Arrays]:
    """Each shadow's readings after each request, `[requests, rows, ...]`; with no method, before any."""
    setup = setup.resident()
    model = setup.original(shadows, states)
    if method is None:
        readings = _read(setup, model, shadows, query)
        return _per_model({name: t[:, None] for name, t in readings.items()}, len(shadows))
    rounds = []
    for served in range(len(shadows[0].requests)):
        seeds = [derive_seed(shadow.seed, _UNLEARNING, method.stream, served) for shadow in shadows]
        retain = setup.loader([s.remaining(served + 1) for s in shadows], [derive_seed(s, 0) for s in seeds])
        forget = setup.loader([s.requests[served] for s in shadows], [derive_seed(s, 1) for s in seeds])
        validation = setup.loader([query.validation] * len(shadows), seeds, training=False)
        context = Context(setup, seeds)
        with seeded(seeds[0]):
            start = clock(setup.device)
            model = method.apply(model.train(), retain, forget, validation, context=context)
            seconds = torch.full((len(shadows),), (clock(setup.device) - start) / len(shadows))
            model = model.to(setup.device)
            rounds.append({**context._records, **_read(setup, model, shadows, query), "seconds": seconds})
        model.zero_grad()
    readings = {name: torch.stack([one[name] for one in rounds], 1) for name in rounds[0]}
    return _per_model(readings, len(shadows))


def clock(device: str) -> float:
    """Seconds of work. On a CPU this is the process's own time, which other programs cannot inflate."""
    if device == "cpu":
        return time.process_time()
    torch.accelerator.synchronize(device)
    return time.perf_counter()


def _returned(result: Any, given: Any, name: str) -> Any:
    if isinstance(given, nn.Module) and not isinstance(result, nn.Module | None):
        raise UlibError(
            f"{name} returned a {type(result).__name__}. Return the model, or None if changed in place."
        )
    return given if result is None else result


@torch.no_grad()
@without_tf32()
def _read(setup: Setup, model: nn.Module, shadows: Sequence[Shadow], query: Query) -> dict[str, Tensor]:
    models, inspect_model = len(shadows), getattr(query.read, "inspect", None)
    batches = setup.loader([query.rows] * models, [0] * models, training=False)
    if getattr(query.read, "read", query.read) in (read_classifier, read_posteriors):
        model = Logits(model, batches.first_inputs())
    model.eval()
    parts = [query.read(model(x), y) for x, y in batches]
    readings = {
        name: torch.cat([part[name].cpu().unflatten(0, (models, -1)) for part in parts], 1)
        for name in parts[0]
    }
    if inspect_model:  # a reader that needs the model itself, which is never a stack
        views = inspect_model(model, batches, setup.loader([shadows[0].retain], [0]))
        readings |= {name: view[None] for name, view in views.items()}
    return readings


def _per_model(tensors: Mapping[str, Tensor], models: int) -> list[Arrays]:
    # NumPy has no bfloat16; loading the weights casts them back.
    arrays = {
        name: (t.float() if t.dtype == torch.bfloat16 else t).cpu().numpy() for name, t in tensors.items()
    }
    return [{name: np.array(array[position]) for name, array in arrays.items()} for position in range(models)]
