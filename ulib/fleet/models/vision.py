"""Image classifiers: an MLP, a small CNN, a CNN worth deploying and the CIFAR ResNet-18."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from ulib.data.dataset import Dataset
from ulib.errors import UlibError, unknown
from ulib.loading import load_object

Shape = tuple[int, ...]


class ChannelsLast(nn.Module):
    """Lays images out as convolutions like them, leaving the weights as users' code expects them."""

    mixed_precision = True  # of every model that starts with this layer

    def forward(self, x: Tensor) -> Tensor:
        if _needs_default_layout(x):
            return x.contiguous()
        return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


class FlattenPixels(nn.Flatten):
    """Flattens pixel by pixel, the order that channels-last images and their gradients already have."""

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and _needs_default_layout(x):
            x.register_hook(Tensor.contiguous)
        return x.permute(0, 2, 3, 1).flatten(1)


def _needs_default_layout(x: Tensor) -> bool:
    """On MPS, batch norm's gradients are wrong for channels-last images up to torch 2.13 (pytorch#175189)."""
    return x.is_mps


class Whitening(nn.Module):
    """Each 2×2 patch as standardised sums and differences of its pixels and colours, with both signs.

    In photographs these are close to the patch's principal components, and they need no data to find.
    """

    cpu_bfloat16 = True  # of every model that has this layer
    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        basis = torch.kron(_cosines(channels), torch.kron(_cosines(2), _cosines(2))).view(-1, channels, 2, 2)
        self.register_buffer("filters", torch.cat([basis, -basis]), persistent=False)
        self.norm = nn.BatchNorm2d(8 * channels, eps=5e-4, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(torch.conv2d(x, self.filters, stride=2)).relu_()


def _cosines(size: int) -> Tensor:
    waves = (torch.outer(torch.arange(size), torch.arange(size) + 0.5) * math.pi / size).cos()
    return waves / waves.norm(dim=1, keepdim=True)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normed(inputs, outputs, 3, stride), nn.ReLU(), *_normed(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Sequential(*(_normed(inputs, outputs, 1, stride) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False), nn.BatchNorm2d(outputs)


def mlp(shape: Shape, classes: int, width: int = 128) -> nn.Sequential:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(shape), width), nn.ReLU(), nn.Linear(width, classes)
    )


def cnn(shape: Shape, classes: int, width: int = 16) -> nn.Sequential:
    """2.4 million multiply-adds on a CIFAR image. Pooling before normalising quarters the memory traffic."""
    layers = [ChannelsLast(), *_normed(shape[0], width, 2, 2), nn.ReLU()]
    for inputs in (width, 2 * width):
        convolution, norm = _normed(inputs, 2 * inputs, 3, 1)
        layers += [convolution, nn.MaxPool2d(2), norm, nn.ReLU()]
    features = 4 * width * (shape[1] // 8) * (shape[2] // 8)
    return nn.Sequential(*layers, FlattenPixels(), nn.Linear(features, classes))


def fast_cnn(shape: Shape, classes: int, width: int = 48) -> nn.Sequential:
    """Four convolutions that start near the identity, after airbench (Jordan, 2024), for `MuonRecipe`."""
    if len(shape) != 3 or min(shape[1:]) < 8:
        raise UlibError(f"fast_cnn needs images of at least 8×8 pixels, not inputs of {shape}. Use mlp.")
    layers: list[nn.Module] = [ChannelsLast(), Whitening(shape[0])]
    widths = [8 * shape[0], width, width, 8 * width // 3, 8 * width // 3]
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        nn.init.dirac_(convolution.weight[:inputs])
        pool = [] if depth % 2 else [nn.MaxPool2d(2)]
        layers += [convolution, *pool, nn.BatchNorm2d(outputs, momentum=0.3), nn.ReLU(inplace=True)]
    whole = nn.MaxPool2d((shape[1] // 8, shape[2] // 8))
    return nn.Sequential(*layers, whole, FlattenPixels(), nn.Linear(widths[-1], classes))


def resnet18(shape: Shape, classes: int, width: int = 64) -> nn.Sequential:
    layers = [ChannelsLast(), *_normed(shape[0], width, 3, 1), nn.ReLU()]
    for stage in range(4):
        inputs = width << max(stage - 1, 0)
        outputs = width << stage
        layers += [Residual(inputs, outputs, 2 if stage else 1), Residual(outputs, outputs, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes))


_MODELS = {"mlp": mlp, "cnn": cnn, "fast_cnn": fast_cnn, "resnet18": resnet18}


def model_factory(name: str, data: Dataset, *, width: int | None = None) -> Callable[[], nn.Module]:
    """A function that builds a fresh `mlp`, `cnn`, `fast_cnn` or `resnet18` for `data`.

    `name` may also be your own `module:factory`, which is given `shape` (of one input) and `classes` (their
    number) if it declares them.
    """
    shape = tuple(data.x.shape[1:])
    classes = len(data.classes)
    if ":" in name:
        factory = load_object(name)
        if isinstance(factory, nn.Module) or not callable(factory):
            raise UlibError(
                f"{name} must be a function or class that builds a fresh model each time it is called."
            )
        declared = inspect.signature(factory).parameters
        offered = {"shape": shape, "classes": classes}
        return partial(factory, **{key: value for key, value in offered.items() if key in declared})
    if name not in _MODELS:
        raise UlibError(f"{unknown('model', name, _MODELS)} Or name your own as module:factory.")
    if name != "mlp" and (len(shape) != 3 or min(shape[1:]) < 8):
        raise UlibError(
            f"{name} needs images of at least 8×8, and {data.name} has inputs of shape {shape}. Use mlp."
        )
    return partial(_MODELS[name], shape, classes, *([width] if width else []))
