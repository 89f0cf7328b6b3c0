"""What a member is trained on: a proper score, perhaps also at inputs moved against it.

Outputs have the classes, or a mean and a log-variance, on their last axis. Every loss has one value
for each row, on whatever axes lead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from calibayes.ensembles.options import Adversary

_PROBE = 0.1  # VAT's finite difference, in steps. A smaller one drowns in float32's rounding.


class Score(NamedTuple):
    loss: Callable[[Tensor, Tensor], Tensor]  # of outputs and targets
    divergence: Callable[[Tensor, Tensor], Tensor]  # KL(first outputs || second outputs)


@dataclass(frozen=True)
class AdversarialObjective:
    """The mean of the losses at x and at x + r. For VAT, the loss at x plus KL(p(x) || p(x + r)).

    fgsm: r = step * sign(the loss's gradient). Goodfellow, Shlens and Szegedy, "Explaining and
    Harnessing Adversarial Examples".
    random: r = step * a random sign, the control for that.
    vat: r is as long as those, and points where the prediction changes most, found by one power
    iteration. Miyato et al., "Virtual Adversarial Training".
    """

    score: Score
    adversary: Adversary
    step: Tensor | float  # in each input's units

    def inputs(
        self,
        model: Callable[[Tensor], Tensor],
        clean: Tensor,
        targets: Tensor,
        random: torch.Generator,
    ) -> Tensor:
        """The rows, and after them any moved copies. `model` must treat each row by itself."""
        if self.adversary == "none":
            return clean
        moved = clean + self.step * self._direction(model, clean, targets, random)
        return torch.cat([clean, moved], dim=targets.ndim - 1)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A loss for each target, from the outputs for `inputs`."""
        if self.adversary == "none":
            return self.score.loss(outputs, targets)
        clean, moved = outputs.chunk(2, dim=targets.ndim - 1)
        if self.adversary == "vat":
            return self.score.loss(clean, targets) + self.score.divergence(clean.detach(), moved)
        return (self.score.loss(clean, targets) + self.score.loss(moved, targets)) / 2

    def _direction(
        self,
        model: Callable[[Tensor], Tensor],
        clean: Tensor,
        targets: Tensor,
        random: torch.Generator,
    ) -> Tensor:
        """Each row's entries have a mean square of 1, or are 0 where nothing has a slope."""
        if self.adversary == "fgsm":
            clean = clean.detach().requires_grad_()
            loss = self.score.loss(model(clean), targets).sum()
            return torch.autograd.grad(loss, clean)[0].sign()
        signs = torch.empty_like(clean).bernoulli_(generator=random) * 2 - 1
        if self.adversary == "random":
            return signs
        with torch.no_grad():
            before = model(clean)
        after = model(clean + _PROBE * self.step * signs.requires_grad_())
        [slope] = torch.autograd.grad(self.score.divergence(before, after).sum(), signs)
        row, tiny = tuple(range(targets.ndim, clean.ndim)), torch.finfo(slope.dtype).tiny
        slope = slope / slope.abs().amax(row, keepdim=True).clamp(min=tiny)  # so squares survive
        return slope / slope.square().mean(row, keepdim=True).sqrt().clamp(min=tiny)


def _nll(logits: Tensor, labels: Tensor) -> Tensor:
    return -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]


def _brier(logits: Tensor, labels: Tensor) -> Tensor:
    """Summed over the classes. The paper divides by their number."""
    probs = logits.softmax(-1)
    return probs.square().sum(-1) - 2 * probs.gather(-1, labels[..., None])[..., 0] + 1


def _between_classes(first: Tensor, second: Tensor) -> Tensor:
    return (first.softmax(-1) * (first.log_softmax(-1) - second.log_softmax(-1))).sum(-1)


def _gaussian_nll(outputs: Tensor, targets: Tensor) -> Tensor:
    """(log v + (y - m)^2 / v) / 2, without the constant."""
    mean, log_variance = outputs.unbind(-1)
    return (log_variance + (targets - mean).square() * (-log_variance).exp()) / 2


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (targets - outputs[..., 0]).square() / 2


def _between_gaussians(first: Tensor, second: Tensor) -> Tensor:
    (mean, log_variance), (other_mean, other_log_variance) = first.unbind(-1), second.unbind(-1)
    log_ratio = log_variance - other_log_variance
    distance = (mean - other_mean).square() * (-other_log_variance).exp()
    return (log_ratio.expm1() - log_ratio + distance) / 2


OF_CLASSES = {"nll": Score(_nll, _between_classes), "brier": Score(_brier, _between_classes)}
OF_NUMBERS = {
    "nll": Score(_gaussian_nll, _between_gaussians),
    "mse": Score(_squared_error, lambda first, second: _squared_error(first, second[..., 0])),
}
