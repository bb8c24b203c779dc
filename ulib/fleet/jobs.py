"""What a worker does: train originals, unlearn from them, and read the result."""

import copy
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from ulib.data.dataset import Dataset
from ulib.errors import UlibError
from ulib.fleet.compute import Compute
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import Logits, plain
from ulib.fleet.parts import parts_of
from ulib.fleet.readings import Readings
from ulib.fleet.rehearsal import Rehearsal
from ulib.fleet.seeds import derive_seed, seeded
from ulib.fleet.store import Arrays

Train = Callable[[nn.Module, Any], nn.Module | None]
Read = Callable[[Tensor, Tensor], Mapping[str, Tensor]]
Measure = Callable[["Trainer", Any, "Shadow"], Mapping[str, float]]  # numbers about one model, by name
Model = TypeVar("Model")
Examples = TypeVar("Examples")
_INITIAL, _TRAINING, _UNLEARNING, _FRESH = range(4)  # streams of random numbers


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
        return plain(returned(result, model, self.name))


class Query(NamedTuple):
    """The rows to ask each model about, and the validation rows of the unlearning methods.

    The first `viewed` rows get the views too. `read` takes the place of a network's usual reading. With
    `parts`, what each model holds is read as well. With `each_round`, a model is read after each request,
    and otherwise only after the last.
    """

    rows: np.ndarray
    validation: np.ndarray
    viewed: int = 0
    read: Read | None = None
    parts: bool = False
    measure: Measure | None = None
    each_round: bool = False

    @property
    def needs_one_model(self) -> bool:
        """Whether a stack cannot answer it."""
        return bool(self.viewed or self.parts or self.measure)


class Trainer(Protocol[Model, Examples]):
    """All that a fleet asks of a kind of model.

    Given several seeds, `build` returns a stack, which is several models that run as one. Only a trainer
    whose `stack_size` is above 1 is asked for one.
    """

    @property
    def data(self) -> Dataset: ...

    @property
    def device(self) -> str: ...

    def identify(self, validation: np.ndarray, compute: Compute) -> "Identity":
        """What decides how a model comes out, besides its seed and its rows."""

    @property
    def reader(self) -> Any:
        """What decides how a model is read, besides the query."""

    def resident(self) -> Self:
        """This trainer with its data on the device."""

    def build(self, seeds: Sequence[int]) -> Model:
        """An untrained model."""

    def examples(self, rows: Sequence[np.ndarray], seeds: Sequence[int], training: bool = True) -> Examples:
        """Each model's rows, in the form that `fit` and an unlearning function receive."""

    def fit(self, model: Model, examples: Examples, seed: int) -> Model: ...

    def read(self, model: Model, query: Query, retained: np.ndarray) -> Readings:
        """`retained` are rows that the model may know, from which a view can learn."""


@runtime_checkable
class StoresWeights(Protocol):
    """A trainer whose models can be kept as plain arrays. Any other's would have to be pickled."""

    def weights(self, trained: Any, given: Any, seeds: Sequence[int], examples: Any) -> list[Arrays]:
        """Of each model in `trained`, which `fit` made of `given`, which `build` made of `seeds`."""

    def build(self, seeds: Sequence[int], weights: Sequence[Arrays] = ()) -> Any: ...


class Identity(NamedTuple):
    """A trainer's `name` for `ulib cache`, the `parts` of its key, and its rehearsal if it needs one."""

    name: str
    parts: tuple[Any, ...]
    rehearsal: Rehearsal | None
    stack_size: int = 1


class Context:
    """What an unlearning function receives if it declares a parameter named `context`.

    Attributes:
        seed: This model's seed for this request. The global generators are already seeded with it.
        device: Where the model and the batches are.
        classes: The number of classes.
    """

    def __init__(self, trainer: Trainer, seeds: Sequence[int]) -> None:
        self.seed = seeds[0]
        self.device = torch.device(trainer.device)
        self.classes = len(trainer.data.classes)
        self._trainer, self._seeds = trainer, seeds
        self._built = 0
        self._records: Arrays = {}

    def fresh_model(self) -> Any:
        """An untrained model, with a seed of its own."""
        self._built += 1
        return self._trainer.build([derive_seed(seed, _FRESH, self._built) for seed in self._seeds])

    def train(self, model: Model, loader: Any) -> Model:
        """Train as the original was trained, on examples in the form in which the function received them."""
        return self._trainer.fit(model, loader, derive_seed(self.seed, self._built) % 2**31)

    def loader(self, loader: Loader, batch_size: int) -> Loader:
        """The examples of `loader` in batches of another size."""
        return loader.rebatched(batch_size)

    def record(self, name: str, value: Tensor | float) -> None:
        """Keep a number beside this model's result, such as the share of weights that were changed."""
        self._records[name] = torch.as_tensor(value).detach().cpu().float().expand(len(self._seeds)).numpy()


def initial_seeds(shadows: Sequence[Shadow]) -> list[int]:
    return [derive_seed(shadow.seed, _INITIAL) for shadow in shadows]


def train_originals(trainer: Trainer, shadows: Sequence[Shadow]) -> list[Arrays]:
    """The trained weights of each shadow."""
    trainer = trainer.resident()
    assert isinstance(trainer, StoresWeights)
    given = trainer.build(initial_seeds(shadows))
    trained, examples = _trained(trainer, given, shadows)
    return trainer.weights(trained, given, initial_seeds(shadows), examples)


def unlearn_and_read(
    trainer: Trainer,
    shadows: Sequence[Shadow],
    weights: Sequence[Arrays],
    methods: Sequence[Method | None],
    query: Query,
) -> list[list[Readings]]:
    """For each method, the shadows' readings in each round that is read. None stands for the originals.

    The originals are built from their `weights` if the trainer stores any. Otherwise the shadows differ only
    in their requests, and their one original is trained here.
    """
    trainer = trainer.resident()
    seeds = initial_seeds(shadows)
    if isinstance(trainer, StoresWeights):
        return [_serve(trainer, trainer.build(seeds, weights), shadows, one, query) for one in methods]
    original, _ = _trained(trainer, trainer.build(seeds[:1]), shadows[:1])
    results = []
    for method in methods:
        each = [_serve(trainer, copy.deepcopy(original), [shadow], method, query) for shadow in shadows]
        results.append([Readings.join(after) for after in zip(*each, strict=True)])
    return results


def _trained(trainer: Trainer, model: Any, shadows: Sequence[Shadow]) -> tuple[Any, Any]:
    seeds = [derive_seed(shadow.seed, _TRAINING) for shadow in shadows]
    with seeded(seeds[0]):
        examples = trainer.examples([shadow.remaining(0) for shadow in shadows], seeds)
        return Context(trainer, seeds).train(model, examples), examples


def _serve(
    trainer: Trainer, model: Any, shadows: Sequence[Shadow], method: Method | None, query: Query
) -> list[Readings]:
    if method is None:
        with seeded(shadows[0].seed):
            return [_read(trainer, model, shadows, query)]
    rounds = []
    seconds = 0.0  # since the last reading
    for served in range(len(shadows[0].requests)):
        seeds = [derive_seed(shadow.seed, _UNLEARNING, method.stream, served) for shadow in shadows]
        kept = [shadow.remaining(served + 1) for shadow in shadows]
        requests = [shadow.requests[served] for shadow in shadows]
        retain = trainer.examples(kept, [derive_seed(seed, 0) for seed in seeds])
        forget = trainer.examples(requests, [derive_seed(seed, 1) for seed in seeds])
        validation = trainer.examples([query.validation] * len(shadows), seeds, training=False)
        context = Context(trainer, seeds)
        if isinstance(model, nn.Module):
            model.train().zero_grad()
        with seeded(seeds[0]):
            start = clock(trainer.device)
            model = method.apply(model, retain, forget, validation, context=context)
            seconds += max(clock(trainer.device) - start, 0)
            if query.each_round or served + 1 == len(shadows[0].requests):
                readings = _read(trainer, model, shadows, query)
                timed = {"seconds": np.full(len(shadows), seconds / len(shadows))}
                rounds.append(replace(readings, measures=readings.measures | context._records | timed))
                seconds = 0.0
    return rounds


def _read(trainer: Trainer, model: Any, shadows: Sequence[Shadow], query: Query) -> Readings:
    readings = trainer.read(model, query, shadows[0].retain)
    if query.parts:
        readings = replace(readings, parts=(parts_of(model),))
    if query.measure:
        numbers = query.measure(trainer, model, shadows[0])
        readings = replace(readings, measures={name: np.array([value]) for name, value in numbers.items()})
    return readings


def clock(device: str) -> float:
    """Seconds of work. On a CPU this is the process's own time, which other programs cannot inflate."""
    if device == "cpu":
        return time.process_time()
    torch.accelerator.synchronize(device)
    return time.perf_counter()


def returned(result: Any, given: Model, name: str) -> Model:
    """The model that a user's function returned, or the one that it changed in place."""
    if isinstance(given, nn.Module) and not isinstance(result, nn.Module | None):
        raise UlibError(
            f"{name} returned a {type(result).__name__}. Return the model, or None if changed in place."
        )
    return given if result is None else result
