"""Training objectives of ensemble members: a proper scoring rule, optionally made adversarial.

The last axis of a network's outputs holds either the class logits, or a mean and a log-variance.
Every loss returns one value per row and keeps any leading axes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch
from torch import Generator, Tensor

from calibayes.ensembles.options import Adversary

# The finite difference that virtual adversarial training uses, as a fraction of the step size.
# A smaller difference would be lost in float32 rounding.
_PROBE = 0.1

#: A network's forward pass, from inputs to outputs.
Forward: TypeAlias = Callable[[Tensor], Tensor]


class Score(NamedTuple):
    """A training loss, with the matching KL divergence for virtual adversarial training."""

    loss: Callable[[Tensor, Tensor], Tensor]  # takes a network's outputs and the targets
    divergence: Callable[[Tensor, Tensor], Tensor]  # KL(first outputs || second outputs)


@dataclass(frozen=True)
class AdversarialObjective:
    """A training loss that can also use a perturbed copy x + r of each input x.

    The adversary chooses the perturbation r and the loss:

    - "fgsm": r = step * sign(gradient of the loss), and the losses at x and x + r are averaged. See
      Goodfellow, Shlens and Szegedy, "Explaining and Harnessing Adversarial Examples".
    - "random": the same with random signs, as a control.
    - "vat": r has the same length, and points where the prediction changes most, as found by one
      power iteration. The loss is the loss at x plus KL(p(x) || p(x + r)). See Miyato et al.,
      "Virtual Adversarial Training".
    """

    score: Score
    adversary: Adversary
    step: Tensor | float  # the size of the perturbation, in the units of each input

    def inputs(self, model: Forward, clean: Tensor, targets: Tensor, random: Generator) -> Tensor:
        """Return a batch's inputs, followed by perturbed copies if training is adversarial.

        The output of `model` for one row must not depend on the other rows.
        """
        if self.adversary == "none":
            return clean
        moved = clean + self.step * self._direction(model, clean, targets, random)
        return torch.cat([clean, moved], dim=targets.ndim - 1)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's training loss, given the outputs for its clean and perturbed inputs."""
        if self.adversary == "none":
            return self.score.loss(outputs, targets)
        clean, moved = outputs.chunk(2, dim=targets.ndim - 1)
        if self.adversary == "vat":
            return self.score.loss(clean, targets) + self.score.divergence(clean.detach(), moved)
        return (self.score.loss(clean, targets) + self.score.loss(moved, targets)) / 2

    def _direction(
        self, model: Forward, clean: Tensor, targets: Tensor, random: Generator
    ) -> Tensor:
        """Return the direction of each row's adversarial perturbation.

        The entries of a row have a mean square of 1, except that they are 0 where the gradient is
        0.
        """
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
        # Scale the gradient first, so that its squares do not underflow.
        slope = slope / slope.abs().amax(row, keepdim=True).clamp(min=tiny)
        return slope / slope.square().mean(row, keepdim=True).sqrt().clamp(min=tiny)


def _nll(logits: Tensor, labels: Tensor) -> Tensor:
    return -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]


def _brier(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the Brier score of each row, summed (not averaged) over the classes."""
    probs = logits.softmax(-1)
    return probs.square().sum(-1) - 2 * probs.gather(-1, labels[..., None])[..., 0] + 1


def _categorical_kl(first: Tensor, second: Tensor) -> Tensor:
    return (first.softmax(-1) * (first.log_softmax(-1) - second.log_softmax(-1))).sum(-1)


def _gaussian_nll(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the Gaussian NLL (log v + (y - m)^2 / v) / 2, without its constant term."""
    mean, log_variance = outputs.unbind(-1)
    return (log_variance + (targets - mean).square() * (-log_variance).exp()) / 2


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (targets - outputs[..., 0]).square() / 2


def _gaussian_kl(first: Tensor, second: Tensor) -> Tensor:
    (mean, log_variance), (other_mean, other_log_variance) = first.unbind(-1), second.unbind(-1)
    log_ratio = log_variance - other_log_variance
    distance = (mean - other_mean).square() * (-other_log_variance).exp()
    return (log_ratio.expm1() - log_ratio + distance) / 2


CLASS_SCORES = {
    "nll": Score(_nll, _categorical_kl),
    "brier": Score(_brier, _categorical_kl),
}
REGRESSION_SCORES = {
    "nll": Score(_gaussian_nll, _gaussian_kl),
    "mse": Score(_squared_error, lambda first, second: _squared_error(first, second[..., 0])),
}
