"""Named datasets and users' files, as tensors and tables."""

from ulib.data.dataset import Dataset
from ulib.data.images import load_images

__all__ = ["Dataset", "load_images"]
