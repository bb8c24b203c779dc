"""Training as the field usually does it: a `DataLoader` that converts each image, and the default layout.

The models, weights, batches and optimiser are ulib's, so the two differ only in how the work is run.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ulib.fleet import Loader
from ulib.fleet.models.vision import ChannelsLast, FlattenPixels
from ulib.fleet.networks import NetworkTrainer


class _Images(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """8-bit images, each made a PIL image and then a tensor when asked for, as torchvision's datasets do."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels

    def __getitem__(self, row_and_label: tuple[int, int]) -> tuple[Tensor, int]:
        row, label = row_and_label
        image = torch.from_numpy(np.array(Image.fromarray(self.pixels[row])))
        return image.view(*image.shape[:2], -1).permute(2, 0, 1).contiguous().float().div(255), label


@dataclass(frozen=True, eq=False, repr=False)
class _PerImageLoader(Loader):
    device: str = "cpu"

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        rows, labels = self._shuffled() if self.shuffle else (self.rows, self.labels)
        batches = [batch.tolist() for batch in torch.stack([rows[0], labels[0]], 1).tensor_split(len(self))]
        images = _Images(self.x.permute(0, 2, 3, 1).squeeze(3).numpy())
        for x, y in DataLoader(images, batch_sampler=batches):
            yield x.to(self.device), y.to(self.device)


class UsualTrainer(NetworkTrainer):
    """The data stays on the host, and each batch is sent to the device."""

    def resident(self) -> Self:
        return self

    def examples(self, rows: Sequence[np.ndarray], seeds: Sequence[int], training: bool = True) -> Loader:
        ours = super().examples(rows, seeds, training)
        return _PerImageLoader(**{f.name: getattr(ours, f.name) for f in fields(ours)}, device=self.device)


class _Usual(nn.Sequential):
    mixed_precision = True  # as in ulib's own layout


def in_default_layout(factory: Callable[[], nn.Module]) -> nn.Module:
    """The factory's model, computing the same function without ulib's two layout layers."""
    layers = [layer for layer in factory().children() if not isinstance(layer, ChannelsLast)]
    if isinstance(layers[-2], FlattenPixels):
        channels = [layer for layer in layers if isinstance(layer, nn.Conv2d)][-1].out_channels
        weight = layers[-1].get_parameter("weight")
        layers[-2] = nn.Flatten()
        weight.data = weight.data.unflatten(1, (-1, channels)).mT.flatten(1)
    return _Usual(*layers)
