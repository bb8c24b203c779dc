"""The time to 80% on CIFAR-10: `fast_cnn`, against ResNet-20 (He et al., 2016) trained by SGD."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from ulib.bench.machine import Bench
from ulib.bench.race import Way, Workload
from ulib.bench.usual import UsualTrainer, in_default_layout
from ulib.data import load_images
from ulib.fleet import MuonRecipe, Recipe, model_factory
from ulib.fleet.models.vision import ChannelsLast, Residual
from ulib.fleet.networks import NetworkTrainer
from ulib.fleet.seeds import seeded

_GOAL, _TRAIN, _TEST = 0.8, 25_000, 5_000
# The ResNet falls short after 8 epochs and is past the goal after 10, so 9 cannot overcharge it.
OURS = MuonRecipe(epochs=7)
RESNET = Recipe(epochs=9)


class _InBfloat16(ChannelsLast):
    cpu_bfloat16 = True


def resnet20() -> nn.Module:
    layers = [_InBfloat16(), nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    for inputs, outputs in ((16, 16), (16, 32), (32, 64)):
        layers += [Residual(inputs, outputs, outputs // inputs)]
        layers += [Residual(outputs, outputs, 1) for _ in range(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def trained_accuracy(trainer: NetworkTrainer, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    trainer = trainer.resident()
    model = trainer.build([0])
    with seeded(0):
        trainer.train(model, trainer.examples([train], [0]))
    with torch.no_grad():
        right = [model.eval()(x).argmax(1) == y for x, y in trainer.examples([test], [0], training=False)]
    return np.array([torch.cat(right).float().mean().item()])


def time_to_accuracy(bench: Bench) -> Workload:
    real, device = bench.images.name == "cifar10" and not bench.small, bench.compute.device
    data = load_images("cifar10") if real else bench.images
    size = _TRAIN if real else 16 if bench.small else len(data) // 2
    parts = data.split(train=size, test=size * _TEST // _TRAIN)
    ours = NetworkTrainer(data, model_factory("fast_cnn", data), OURS, 256, True, device)

    def usual(text: str, kind: type[NetworkTrainer], factory: Callable[[], nn.Module]) -> Way:
        trainer = kind(data, factory, Recipe(epochs=1), 128, True, device)
        run = partial(trained_accuracy, trainer, parts["train"][: size // 4], parts["test"][:2])
        return Way(f"ResNet-20, {RESNET.epochs} epochs of SGD, {text}", run, 1 / 4 / RESNET.epochs)

    return Workload(
        f"Train a model on {size:,} images to a test accuracy of {_GOAL:.0%}",
        Way(
            f"fast_cnn, {OURS.epochs} epochs of Muon, and the test",
            partial(trained_accuracy, ours, parts["train"], parts["test"]),
        ),
        usual(
            "from a DataLoader; augmentation not charged", UsualTrainer, partial(in_default_layout, resnet20)
        ),
        usual("on resident channels-last tensors, in bfloat16 where there is any", NetworkTrainer, resnet20),
        3,
        compared=f"shortfall of ulib's accuracy from {_GOAL:.0%}",
        difference=lambda found, _: max(0, _GOAL - found[0]) if real else 0,  # a stand-in has no such goal
        tolerance=0,
    )
