import numpy as np
import pytest

from ulib.membership import FORGET, OUT, RETAIN, Evidence


@pytest.fixture(scope="session")
def simulate():
    """Evidence with unit noise, where training adds `learned` and unlearning leaves `left` of it."""

    def evidence(
        models=48, examples=600, *, left=0.0, learned=2.0, roles="blocks", spread=2.0, offset=0.3, seed=0
    ):
        rng = np.random.default_rng(seed)
        if roles == "unbalanced":
            role = rng.choice(3, (models, examples), p=[0.5, 0.3, 0.2])
        else:
            first = rng.permuted(np.tile(np.arange(examples), (models // 3, 1)), axis=1)
            role = ((first[:, None] + np.arange(3)[:, None]) % 3).reshape(models, examples)
        difficulty = rng.normal(0, spread, examples)

        def unseen():
            return difficulty + rng.normal(0, offset, (models, 1)) + rng.normal(size=role.shape)

        return Evidence(
            original=unseen() + learned * (role != OUT),
            unlearned=unseen() + learned * (role == RETAIN) + left * (role == FORGET),
            role=role,
            signal="logit",
            retrained=unseen() + learned * (role == RETAIN),
            group=np.arange(models) // 3 if roles == "blocks" else None,
        )

    return evidence
