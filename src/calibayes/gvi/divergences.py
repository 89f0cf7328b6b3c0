"""Divergences between Gaussians q = N(m, v) and prior = N(m0, v0), elementwise, in nats."""

import torch
from torch import Tensor

from calibayes.errors import InputError


def kl_divergence(
    mean: Tensor, var: Tensor, prior_mean: Tensor | float, prior_var: Tensor | float
) -> Tensor:
    """KL(q || prior) = ((m - m0)^2 / v0 + v / v0 - 1 - log(v / v0)) / 2. Arguments broadcast."""
    return renyi_divergence(mean, var, prior_mean, prior_var, 1.0)


def renyi_divergence(
    mean: Tensor,
    var: Tensor,
    prior_mean: Tensor | float,
    prior_var: Tensor | float,
    alpha: Tensor | float,
) -> Tensor:
    """Rényi's alpha-divergence, log(integral of q^alpha prior^(1 - alpha)) / (alpha (alpha - 1)).

    With u = alpha v0 + (1 - alpha) v, that is

        (m - m0)^2 / (2 u) - (log u - (1 - alpha) log v - alpha log v0) / (2 alpha (alpha - 1)).

    The scaling is that of Álvarez Balanya, equation 3.5: alpha = 1 gives KL(q || prior), and
    alpha = 0 gives KL(prior || q). Where u <= 0 the integral is infinite, and so is the result.
    Arguments broadcast, `alpha` too.

    Examples
    --------
    >>> import torch
    >>> from calibayes import gvi
    >>> gvi.renyi_divergence(torch.tensor(0.7), torch.tensor(0.3), 0.0, 1.0, alpha=0.5)
    tensor(0.7193)
    """
    shift = torch.as_tensor(mean - prior_mean)
    dtype = torch.promote_types(shift.dtype, torch.float32)
    var, prior_var, alpha = (
        torch.as_tensor(value, dtype=dtype, device=shift.device)
        for value in (var, prior_var, alpha)
    )
    if (var <= 0).any() or (prior_var <= 0).any():
        raise InputError("Variances must be positive.")

    # The formula above is 0/0 at alpha = 0 and 1. Swapping q and the prior turns alpha into
    # 1 - alpha, so it is enough to be accurate near 1, which log1p is.
    swap = alpha < 0.5
    first, second = torch.where(swap, prior_var, var), torch.where(swap, var, prior_var)
    gap = torch.where(swap, alpha, 1 - alpha)
    excess = (first - second) / second
    exists = gap * excess > -1
    growth = torch.where(exists, gap * excess, 0)  # u / second - 1
    slope = torch.where(gap == 0, excess, growth.log1p() / torch.where(gap == 0, 1, gap))
    from_mean = shift.square() / (2 * second * (1 + growth))
    from_variance = (slope - (first / second).log()) / (2 * (1 - gap))
    return torch.where(exists, from_mean + from_variance, torch.inf)


def kl_gradient(mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
    """`renyi_gradient` at alpha = 1, for a quarter of its work."""
    return mean, log_variance.exp().sub_(1).mul_(0.5)


def renyi_gradient(mean: Tensor, log_variance: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
    """The divergence from N(0, 1), differentiated by the mean and by the log-variance.

        m / u    and    ((v - 1) / u + (alpha - 1) v (m / u)^2) / 2

    Unlike the divergence itself, neither has a special case at alpha = 1.
    """
    variance = log_variance.exp()
    u = torch.addcmul(alpha, variance, 1 - alpha)
    by_mean = mean / u
    from_mean = by_mean.square().mul_(variance)
    return by_mean, variance.sub_(1).div_(u).addcmul_(from_mean, alpha - 1).mul_(0.5)


def max_log_variance(alpha: Tensor) -> Tensor:
    """The log-variance at which u falls to 0.01 under a N(0, 1) prior; infinite for alpha <= 1."""
    return torch.log1p(0.99 / (alpha - 1).clamp(min=0))
