"""Hugging Face classifiers of images."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from ulib.data.dataset import Dataset
from ulib.data.image_files import check_fits, images_by_class, open_image
from ulib.data.images import load_images
from ulib.data.labelled_tables import as_frame, split_labels
from ulib.data.torch_datasets import LabelledItems, as_pairs, as_tensor, only_input, zipped
from ulib.data.user_data import Part, read_examples, read_part
from ulib.errors import UlibError
from ulib.fleet.models.classifiers import IMAGES, image_processor_of
from ulib.tasks.hub_classifier import HubClassifierTask, Prepare


class ImageClassifierTask(HubClassifierTask):
    """Pictures and `uint8` pixels go through the model's image processor. Floats have been through it."""

    kind = "an image classifier"
    auto_class = IMAGES

    def _keep(self, parts: Mapping[str, Any]) -> None:
        self._parts = {name: _items(part, name) for name, part in parts.items()}

    def _encoded(self, model: Any) -> tuple[dict[str, Part], Prepare]:
        encode = partial(_pixel_values, image_processor_of(model) or image_processor_of(self._start))
        parts = {}
        for name, items in self._parts.items():
            if (pairs := as_pairs(items, encode)) is None:
                pairs = LabelledItems(items, encode=encode)
            if not pairs.streams and len(pairs):
                check_fits(len(pairs) * pairs[0][0].nbytes, name)
            parts[name] = read_part(pairs, name)
        return parts, _unchanged


def _unchanged(model: nn.Module) -> nn.Module:
    return model


def _items(data: Any, name: str) -> Any:
    """A dataset, or a list of images with their labels. No image is resized yet."""
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        if not path.exists():
            return _items(load_images(os.fspath(data)), name)
        data = images_by_class(path) if path.is_dir() else read_examples(path)
    elif isinstance(data, Dataset):
        data = data.x, data.y
    elif as_pairs(data) is not None:
        return data
    elif (table := as_frame(data)) is not None:
        data = split_labels(table)
    return zipped(data, name)


def _pixel_values(processor: Any, image: Any) -> Tensor:
    if isinstance(image, Mapping) and "bytes" not in image:
        image = only_input(image)
    if isinstance(image, str | os.PathLike | bytes | Mapping):
        image = open_image(image)
    if not isinstance(image, Image.Image):
        pixels = as_tensor(image)
        if pixels.is_floating_point() or processor is None:
            return pixels
        channels_first = pixels.ndim == 3 and len(pixels) in (1, 3)
        image = Image.fromarray(
            (pixels.permute(1, 2, 0) if channels_first else pixels).squeeze().byte().numpy()
        )
    if processor is None:
        raise UlibError(
            "The model comes with no image processor, so ulib cannot know how its images were resized and "
            "normalised. Save the processor beside it with `save_pretrained`, or give the images as tensors."
        )
    grey = np.shape(getattr(processor, "image_mean", ())) == (1,)
    return processor(image.convert("L" if grey else "RGB"), return_tensors="pt")["pixel_values"][0].float()
