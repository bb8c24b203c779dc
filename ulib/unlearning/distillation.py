"""Methods that pull a student towards one teacher and away from another."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

from ulib.errors import UlibError
from ulib.fleet.jobs import Context
from ulib.fleet.loader import Loader
from ulib.fleet.outputs import Logits
from ulib.fleet.training import adam, cosine, descend, sgd
from ulib.fleet.weights import copy_model


def divergence(teacher: Tensor, student: Tensor, temperature: float = 1.0) -> Tensor:
    """τ² × KL(teacher ‖ student) of the softmax outputs at temperature τ, averaged over the batch."""
    soft_teacher, soft_student = ((z.float() / temperature).log_softmax(1) for z in (teacher, student))
    return temperature**2 * kl_div(soft_student, soft_teacher, reduction="batchmean", log_target=True)


def _frozen(model: nn.Module) -> nn.Module:
    return copy_model(model).eval().requires_grad_(False)


def badteach(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    lr: float = 1e-4,
    temperature: float = 1.0,
    epochs: int = 1,
) -> nn.Module:
    """Imitate an untrained network on the forgotten examples, and the original on 30% of the retained ones
    (Chundawat et al., 2023)."""
    competent = _frozen(model)
    incompetent = _frozen(Logits(context.fresh_model(), forget.first_inputs()))
    kept = retain.sample(0.3)
    flagged = kept.relabelled(torch.zeros_like(kept.rows)) + forget.relabelled(torch.ones_like(forget.rows))

    def imitation(x: Tensor, forgotten: Tensor) -> Tensor:
        teacher = torch.where(forgotten[:, None] == 1, incompetent(x), competent(x))
        return divergence(teacher, model(x), temperature)

    return descend(model, adam(model, lr), flagged, imitation, epochs=epochs)


def distill(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    lr: float = 0.01,
    temperature: float = 2.0,
    epochs: int = 10,
) -> nn.Module:
    """Teach a fresh model the original's answers on the retained examples (Hinton et al., 2015).

    The student never sees a forgotten example, but its teacher did, so this is not exact.
    """
    teacher = _frozen(model)
    student = Logits(context.fresh_model(), retain.first_inputs())

    def imitation(x: Tensor, y: Tensor) -> Tensor:
        return divergence(teacher(x), student(x), temperature)

    return descend(student, adam(student, lr), retain, imitation, epochs=epochs, rate=cosine)


def _scrub_epochs(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    lr: float,
    alpha: float,
    temperature: float,
    ascents: int,
    epochs: int,
) -> Iterator[nn.Module]:
    teacher = _frozen(model)
    optimizer = sgd(model, lr)

    def depart(x: Tensor, y: Tensor) -> Tensor:
        return -divergence(teacher(x), model(x), temperature)

    def stay(x: Tensor, y: Tensor) -> Tensor:
        logits = model(x)
        return 0.99 * cross_entropy(logits, y) + alpha * divergence(teacher(x), logits, temperature)

    for epoch in range(epochs):
        optimizer.param_groups[0]["lr"] = lr * 0.1 ** sum(epoch >= drop for drop in (3, 5, 9))
        if epoch < ascents:
            descend(model, optimizer, forget, depart)
        yield descend(model, optimizer, retain, stay)


def scrub(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    lr: float = 5e-4,
    alpha: float = 1e-3,
    temperature: float = 4.0,
    ascents: int = 2,
    epochs: int = 3,
    forget_batch_size: int | None = None,
) -> nn.Module:
    """Move away from the original on the forgotten examples in the first `ascents` epochs, and stay close to
    it on the retained ones in every epoch (Kurmanji et al., 2023).

    The ascent starts where its gradient is 0, so it needs a second epoch, and the many steps of a small
    `forget_batch_size`, to get anywhere.
    """
    forget = forget.rebatched(forget_batch_size) if forget_batch_size else forget
    for _ in _scrub_epochs(model, retain, forget, lr, alpha, temperature, ascents, epochs):
        pass
    return model


def scrub_r(
    model: nn.Module,
    retain: Loader,
    forget: Loader,
    validation: Loader,
    *,
    context: Context,
    lr: float = 5e-4,
    alpha: float = 1e-3,
    temperature: float = 4.0,
    ascents: int = 2,
    epochs: int = 3,
    forget_batch_size: int | None = None,
) -> nn.Module:
    """SCRUB, rewound to the epoch whose forget error is nearest the final model's error on validation
    examples of the same classes."""
    if not len(validation):
        raise UlibError("scrub_r needs validation examples to rewind to. Set some aside, or use scrub.")
    forget = forget.rebatched(forget_batch_size) if forget_batch_size else forget
    checkpoints, forget_errors = [], []
    for _ in _scrub_epochs(model, retain, forget, lr, alpha, temperature, ascents, epochs):
        checkpoints.append(copy.deepcopy(model.state_dict()))
        forget_errors.append(_mistakes(model, forget).mean(1))
    forgotten = torch.zeros(forget.models, context.classes, device=forget.rows.device)
    forgotten.scatter_(1, forget.labels, 1)
    alike = forgotten.gather(1, validation.labels)
    alike = torch.where(alike.any(1, keepdim=True), alike, 1)
    reference = (_mistakes(model, validation) * alike).sum(1) / alike.sum(1)
    chosen = nearest_checkpoint(torch.stack(forget_errors), reference)
    context.record("epoch", chosen + 1)
    each = torch.arange(forget.models, device=chosen.device)
    for name, tensor in model.state_dict().items():
        history = torch.stack([checkpoint[name] for checkpoint in checkpoints])
        tensor.copy_(history.reshape(epochs, forget.models, -1)[chosen, each].view_as(tensor))
    return model


def nearest_checkpoint(forget_errors: Tensor, reference: Tensor) -> Tensor:
    """For errors `[epochs, models]`, each model's epoch nearest its reference; the latest among equals."""
    return len(forget_errors) - 1 - (forget_errors - reference).abs().flip(0).argmin(0)


@torch.no_grad()
def _mistakes(model: nn.Module, loader: Loader) -> Tensor:
    model.eval()
    wrong = [(model(x).argmax(1) != y).view(loader.models, -1) for x, y in loader.in_order()]
    return torch.cat(wrong, 1).float()
