"""Named datasets and users' files, as tensors and tables."""

from ulib.data.authors import load_authors, shortened
from ulib.data.dataset import Dataset
from ulib.data.images import load_images
from ulib.data.passages import load_text
from ulib.data.tables import read_table

__all__ = ["Dataset", "load_authors", "load_images", "load_text", "read_table", "shortened"]
