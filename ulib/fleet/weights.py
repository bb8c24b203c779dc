"""Copying a model, and restoring its modes or its weights, pruned or not."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

Model = TypeVar("Model", bound=nn.Module)


def copy_model(model: Model) -> Model:
    """A deep copy. Pruning and weight norm leave computed tensors on a layer, which `deepcopy` refuses."""
    held = (value for layer in model.modules() for value in vars(layer).values())
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(model, computed)


@contextmanager
def modes_kept(model: nn.Module) -> Iterator[None]:
    """Afterwards, each layer is in training or evaluation mode as it was."""
    modes = {layer: layer.training for layer in model.modules()}
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def trained_weights(trained: nn.Module, untrained: Callable[[], nn.Module]) -> dict[str, Tensor]:
    """What `load_weights` needs to make `trained` of an untrained model: all but frozen and tied weights."""
    state = trained.state_dict()
    state = {name: t for name, t in state.items() if isinstance(t, Tensor) and not t.is_quantized}
    fresh = untrained()
    owners: dict[int, str] = {}
    for name, weight in fresh.named_parameters(remove_duplicate=False):
        owner = owners.setdefault(id(weight), name)
        # A user's training may untie a weight, or thaw it for a while, so look before leaving it out.
        source = state.get(owner) if owner != name else None
        if source is None and not weight.requires_grad:
            source = weight
        if name in state and source is not None and torch.equal(state[name].cpu(), source.cpu()):
            del state[name]
    return state


@torch.no_grad()
def load_weights(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load what `state` holds, and prune `model` as the model was that it came from."""
    for name in _pruned(model.state_dict()):
        prune.remove(*_owner(model, name))
    pruned = _pruned(state)
    model.load_state_dict({**state, **{name: state[f"{name}_orig"] for name in pruned}}, strict=False)
    for name in pruned:
        prune.custom_from_mask(*_owner(model, name), state[f"{name}_mask"])


def _pruned(state: Mapping[str, Tensor]) -> list[str]:
    masked = [name.removesuffix("_mask") for name in state if name.endswith("_mask")]
    return [name for name in masked if f"{name}_orig" in state]


def _owner(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, tensor = name.rpartition(".")
    return model.get_submodule(path), tensor
