"""Seeds that depend on what is computed, never on where or in which order."""

import numpy as np

from ulib.data.randomness import seeded as seeded


def derive_seed(*path: int) -> int:
    """An independent seed for each `path`, such as `(study seed, model index)`."""
    return int(np.random.SeedSequence([len(path), *path]).generate_state(1, np.uint64)[0] >> np.uint64(1))
