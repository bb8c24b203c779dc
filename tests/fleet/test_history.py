import copy

import numpy as np
import torch
from torch import nn

from ulib.data import Dataset
from ulib.fleet import Loader, weights_by_epoch


def test_the_weights_of_each_epoch_are_those_of_training_for_that_long():
    def train(model, loader, epochs=3):
        for _ in range(epochs):
            for x, _ in loader:
                model.weight.data += x.sum() * model.weight.data

    data, start = Dataset("toy", torch.rand(6, 1) / 9, torch.zeros(6).long()), nn.Linear(1, 2)
    history = weights_by_epoch(train, copy.deepcopy(start), Loader.over(data, np.arange(6), batch_size=2))
    assert history["weight"].shape == (3, 2, 1)
    for epochs, weights in enumerate(history["weight"], start=1):
        train(model := copy.deepcopy(start), Loader.over(data, np.arange(6), batch_size=2), epochs)
        np.testing.assert_array_equal(weights, model.weight.data)
