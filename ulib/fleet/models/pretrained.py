"""Image models from the Hugging Face hub: a frozen source of features, or a start for fine-tuning."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm

from ulib.data.dataset import Dataset, as_inputs
from ulib.data.hub import load_image_model
from ulib.errors import UlibError
from ulib.fleet.caching import cached_map
from ulib.fleet.compute import Compute
from ulib.fleet.jobs import clock
from ulib.fleet.seeds import seeded
from ulib.fleet.store import Arrays
from ulib.report import Work

_BATCH, _JOB = 32, 512  # images


class Backbone:
    """A pretrained image model without its classifier, such as `microsoft/resnet-18`.

    An audit says nothing of what the model learnt in pretraining, which even Retrain keeps. A model
    pretrained on ImageNet has seen the photographs that Tiny ImageNet was made from.

    Args:
        name: A model on the hub, or a folder. Only safetensors weights are read, and none of its code is run.
        side: Images are scaled to this many pixels. By default a model with a fixed input size gets that, and
            any other gets the images as they are.
        mean: Subtracted from each colour, which is then divided by `deviation`. The defaults are ImageNet's;
            a model's own are in its `preprocessor_config.json`.
    """

    def __init__(
        self,
        name: str,
        *,
        side: int | None = None,
        mean: Sequence[float] = (0.485, 0.456, 0.406),
        deviation: Sequence[float] = (0.229, 0.224, 0.225),
    ) -> None:
        with seeded(0):  # some architectures add a layer that the checkpoint lacks
            body = load_image_model(name)
        if body.main_input_name != "pixel_values":
            raise UlibError(f"{name} does not take images. Name an image model, such as microsoft/resnet-18.")
        side = side or getattr(body.config, "image_size", None)
        self.name = name
        self._trunk = _Trunk(body, side, list(mean), list(deviation)).eval()

    def features(self, data: Dataset) -> Dataset:
        """`data` with each image replaced by its features, which are computed once and stored.

        Each row is standardised by itself, so no image leaves a trace in the features of another.
        """
        compute = Compute.choose()
        images = self._images(data).numpy()
        jobs = [images[start : start + _JOB] for start in range(0, len(images), _JOB)]
        shared = self._trunk, compute.device
        parts = cached_map(_embed, shared, jobs, description="Features", compute=compute)
        return replace(data, x=torch.from_numpy(np.concatenate([part["x"] for part in parts])))

    def preview(self, data: Dataset) -> tuple[Dataset, Work]:
        """For `plan`: a stand-in for `features(data)`, made from a few images, and what all would cost."""
        device = Compute.choose().local_device
        images = self._images(data)[:_BATCH].numpy()
        start = clock(device)
        few = torch.from_numpy(_embed((self._trunk, device), images)["x"])
        work = Work("Images through the frozen backbone", len(data), (clock(device) - start) / len(few))
        return replace(data, x=few[torch.arange(len(data)) % len(few)]), work

    def factory(self, data: Dataset) -> Callable[[], nn.Module]:
        """A model factory: a copy of the backbone with a fresh linear classifier, to be trained whole."""
        width = _embed((self._trunk, "cpu"), self._images(data)[:1].numpy())["x"].shape[1]
        return partial(_classifier, self._trunk, width, len(data.classes))

    def _images(self, data: Dataset) -> Tensor:
        if data.x.ndim != 4 or data.x.shape[1] not in (1, 3):
            raise UlibError(
                f"{self.name} needs grey or RGB images, and {data.name} has inputs of shape "
                f"{tuple(data.x.shape[1:])}. Train a model without a backbone."
            )
        return data.x


class _Trunk(nn.Module):
    """From images in [0, 1] to one standardised vector each."""

    mean: Tensor
    deviation: Tensor
    mixed_precision = True

    def __init__(self, body: nn.Module, side: int | None, mean: list[float], deviation: list[float]) -> None:
        super().__init__()
        self.body, self.side = body, side
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        if self.side:
            x = interpolate(x, self.side, mode="bilinear")
        hidden = self.body(pixel_values=(x - self.mean) / self.deviation).last_hidden_state
        pooled = hidden.mean((2, 3)) if hidden.ndim == 4 else hidden.mean(1)  # over positions, or over tokens
        return layer_norm(pooled, pooled.shape[1:])


@torch.no_grad()
def _embed(shared: tuple[_Trunk, str], images: np.ndarray) -> Arrays:
    trunk, device = shared
    trunk = trunk if device == "cpu" else copy.deepcopy(trunk).to(device)
    batches = torch.from_numpy(images).split(_BATCH)
    return {"x": torch.cat([trunk(as_inputs(batch.to(device))).cpu() for batch in batches]).numpy()}


def _classifier(trunk: _Trunk, width: int, classes: int) -> nn.Module:
    return nn.Sequential(copy.deepcopy(trunk), nn.Linear(width, classes)).train()
