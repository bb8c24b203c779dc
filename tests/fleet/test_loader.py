import numpy as np
import torch
from torch.nn.functional import pad

from ulib.data import Dataset
from ulib.fleet import Loader

PIXELS = torch.randint(256, (50, 2, 6, 7), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
DATA = Dataset("noise", PIXELS, torch.arange(50))


def test_an_epoch_holds_every_example_once_in_even_batches_and_a_new_order():
    loader = Loader.over(DATA, np.arange(5, 38), batch_size=16)
    first, second = ([y for _, y in loader] for _ in range(2))
    assert [len(y) for y in first] == [11, 11, 11] == [11] * len(loader)
    assert sorted(torch.cat(first).tolist()) == list(range(5, 38))
    assert not torch.equal(torch.cat(first), torch.cat(second))
    assert all(torch.equal(x, PIXELS[y] / 255) for x, y in loader)


def test_the_dataset_serves_a_pytorch_loader():
    [(x, y)] = torch.utils.data.DataLoader(Loader.over(DATA, [7, 3]).dataset, batch_size=2)
    assert y.tolist() == [7, 3]
    assert torch.equal(x, PIXELS[[7, 3]] / 255)


def test_augmentation_is_a_crop_of_the_mirrored_image_or_its_flip():
    moves = set()
    for x, y in Loader.over(DATA, np.arange(50), augment=True):
        for image, padded in zip(x, pad(PIXELS[y] / 255, (4, 4, 4, 4), mode="reflect"), strict=True):
            crops = {(i, j): padded[:, i : i + 6, j : j + 7] for i in range(9) for j in range(9)}
            crops |= {(i, j, "flipped"): crop.flip(2) for (i, j), crop in crops.items()}
            moves.add(next(move for move, crop in crops.items() if torch.equal(crop, image)))
    assert len(moves) > 30
    assert {len(move) for move in moves} == {2, 3}


def test_changing_a_batch_in_place_leaves_the_data_alone():
    data = Dataset("ones", torch.ones(4, 2), torch.ones(4, dtype=torch.int64))
    loader = Loader.over(data, np.arange(4), shuffle=False)
    for x, y in [*loader, loader.dataset[0]]:
        x.zero_(), y.zero_()
    assert all(x.all() and y.all() for x, y in loader)
