"""Exact unlearning by an ensemble of shards."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ulib.errors import check_whole
from ulib.fleet.jobs import Context
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import Logits


class Ensemble(nn.Module):
    """The logarithm of its members' mean probabilities."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        answers = torch.stack([member(x).float().log_softmax(1) for member in self.members])
        return answers.logsumexp(0).log_softmax(1)


def sisa(
    model: nn.Module, retain: Loader, forget: Loader, validation: Loader, *, context: Context, shards: int = 3
) -> nn.Module:
    """A model for each shard of the retained examples (Bourtoule et al., 2021), without slicing.

    An example's shard follows from its row in the data, so no request moves another example. An audit's
    requests touch every shard, so all are trained, and the time is not that of a small request.
    """
    check_whole("shards", shards, 1)
    parts = (retain.where(retain.rows[0] % shards == shard) for shard in range(shards))
    members = (context.train(context.fresh_model(), part) for part in parts)
    return Ensemble([Logits(member, retain.first_inputs()) for member in members])
