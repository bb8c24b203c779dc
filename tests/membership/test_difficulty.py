import numpy as np
import torch

from ulib.data import Dataset, load_images
from ulib.fleet import Fleet, Recipe, Shadow, model_factory
from ulib.fleet.history import confidence_by_epoch
from ulib.fleet.outputs import margin
from ulib.membership import Experiment, Schedule, difficulty, target_settings


def test_mislabelled_rows_are_the_most_difficult_and_become_the_vulnerable_targets():
    digits, wrong = load_images("digits"), np.arange(12)
    y = digits.y.clone()
    y[wrong] = (y[wrong] + 5) % 10
    data = Dataset("planted", digits.x, y, digits.classes)
    schedule = Schedule.thirds(np.arange(300), np.arange(300, 900), shadows=3, background=300)
    fleet = Fleet(data, model_factory("mlp", data), Recipe(epochs=10), batch_size=64)
    experiment = Experiment(fleet, schedule, np.arange(900, 950))
    scores = difficulty(experiment, candidates=300)
    assert scores.index.tolist() == list(range(300))
    setting = target_settings(experiment, scores, count=15, shadows=3, names=["vulnerable"])["vulnerable"]
    assert np.isin(wrong, setting.experiment.schedule.targets).all()


def test_each_epoch_of_a_users_loop_is_read_and_training_mode_survives():
    data, rows = load_images("digits"), np.arange(20)

    def count_epochs(model, loader):
        model[-1].weight.data.zero_()
        for epoch in range(3):
            for _ in loader:
                assert model.training
                model[-1].bias.data = torch.arange(10.0) * epoch

    fleet = Fleet(data, model_factory("mlp", data), count_epochs)
    expected = [margin(torch.arange(10.0).double().expand(20, 10) * n, data.y[rows]) for n in range(3)]
    np.testing.assert_allclose(confidence_by_epoch(fleet, Shadow(0, rows), rows), torch.stack(expected))
