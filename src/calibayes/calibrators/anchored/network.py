"""The network as it is trained."""

import torch
from torch import Generator, Tensor
from torch.nn.functional import hardswish

from calibayes.calibrators.anchored.weights import SUMMARY, Weights
from calibayes.gvi.posterior import MeanField
from calibayes.storage.model_file import Arrays


class AnchoredNetwork:
    def __init__(self, state: Arrays, device: torch.device | None = None) -> None:
        means = torch.tensor(state["class_means"], dtype=torch.float32, device=device)
        self._class_means = means[:, None]
        self._slope, self._spread = float(state["slope"]), float(state["spread"])
        self._layout = layout = Weights(len(self._class_means))
        floats = self._class_means.new_tensor
        self._starts = floats([group.scale for group in layout.groups.values()])
        self._group_of = torch.repeat_interleave(torch.tensor(layout.sizes)).to(device)
        is_random = torch.arange(layout.size, device=device) < layout.random
        self._mirror = floats([[1], [-1]]) * is_random

    def start(self, generator: Generator) -> MeanField:
        """A posterior whose mean is temperature scaling: only the input layers are not zero."""
        layout = self._layout
        mean, log_variance = torch.zeros(2, layout.size, dtype=self._starts.dtype)
        hidden_input = slice(layout.sizes[0])
        for layer in (hidden_input, slice(layout.random, -len(layout.groups))):
            mean[layer].normal_(generator=generator)
        # A point estimate's variance is unused, and stays at the prior's, where it costs nothing.
        log_variance[: layout.random] = -2
        log_variance[hidden_input] = -5
        return MeanField(*(part[None].to(self._starts.device) for part in (mean, log_variance)))

    def slack(self, posterior: MeanField, gradient: MeanField) -> float:
        """How many nats of the objective a natural-gradient step on the random weights would gain.

        It is 0 at an optimum, where a variance is one over its weight's curvature.
        """
        gains = gradient.mean**2 * posterior.log_variance.exp() / 2 + gradient.log_variance**2
        return float(gains[:, : self._layout.random].sum())

    def sample_logits(
        self, posterior: MeanField, inputs: Tensor, pairs: int, generator: Generator
    ) -> Tensor:
        """(1, C, 2 * pairs, rows) logits, under draws and their mirror images."""
        noise = torch.randn(pairs, 1, self._layout.size, generator=generator, dtype=inputs.dtype)
        noise = (noise.to(inputs.device) * self._mirror).flatten(0, 1)
        weights = posterior.mean.addcmul((posterior.log_variance / 2).exp(), noise)
        return self.logits(weights, inputs).transpose(0, 1)[None]

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """From (S, P) draws with equal point estimates and (C + 6, rows) inputs to (S, C, rows)."""
        layout, classes = self._layout, len(self._class_means)
        log_probs, summary = inputs.contiguous().split_with_sizes([classes, SUMMARY])
        probs = log_probs.exp()
        x = (log_probs - log_probs.mean(dim=0)).sub_(self._class_means).div_(self._spread)
        x.clamp_(-6, 6)  # so that no odd row is extrapolated to

        numbers, points = weights.split_with_sizes([layout.random, sum(layout.points)], dim=1)
        shared_input, log_scales = points[0].split_with_sizes(layout.points)
        numbers = numbers * (self._starts * log_scales.exp()).index_select(0, self._group_of)
        pieces = zip(layout.groups.items(), numbers.split_with_sizes(layout.sizes, 1), strict=True)
        w = {name: piece.view(-1, *group.shape) for (name, group), piece in pieces}

        # These units are most of the work. As point estimates, they serve all S draws at once.
        of_row = (0.7 * summary)[:, None].expand(-1, classes, -1)
        scores = torch.cat([(log_probs / 2 + 1.5)[None], (2.5 * probs)[None], of_row]).flatten(1)
        units = hardswish(shared_input.view(layout.units, -1) @ scores)
        shared = (w["shared"].squeeze(1) @ units).view(len(weights), *x.shape)

        logits = (shared + w["bias"]).addcmul_(self._slope + w["sharpness"], log_probs)
        logits.addcmul_(w["diagonal_x"], x).addcmul_(w["diagonal_p"], probs)
        both = torch.cat([x, probs, summary[-1:]]).expand(len(weights), -1, -1)
        logits.baddbmm_(w["hidden"], w["hidden_input"].bmm(both).relu())
        if "matrix_x" in w:
            logits.baddbmm_(torch.cat([w["matrix_x"], w["matrix_p"]], dim=2), both[:, :-1])
        return logits
