"""Divergences between the Gaussians q = N(m, v) and prior = N(m0, v0), elementwise and in nats."""

from __future__ import annotations

from typing import TYPE_CHECKING

from calibayes.data.arrays import Array, namespace
from calibayes.errors import InputError
from calibayes.extras import require_torch

if TYPE_CHECKING:
    from torch import Tensor


def kl_divergence(
    mean: Tensor, var: Tensor, prior_mean: Tensor | float, prior_var: Tensor | float
) -> Tensor:
    """Return the Kullback-Leibler divergence KL(q || prior) between two Gaussians.

    The formula is::

        ((m - m0)^2 / v0 + v / v0 - 1 - log(v / v0)) / 2

    Parameters
    ----------
    mean, var : torch.Tensor
        The mean m and the variance v of q. The variance must be positive.
    prior_mean, prior_var : torch.Tensor or float
        The mean m0 and the variance v0 of the prior. The variance must be positive.

    Returns
    -------
    torch.Tensor
        The divergence in nats for each element. The arguments are broadcast against each other.
    """
    return renyi_divergence(mean, var, prior_mean, prior_var, 1.0)


def renyi_divergence(
    mean: Tensor,
    var: Tensor,
    prior_mean: Tensor | float,
    prior_var: Tensor | float,
    alpha: Tensor | float,
) -> Tensor:
    """Return Rényi's alpha-divergence between a Gaussian q and a Gaussian prior.

    The divergence is log(integral of q^alpha prior^(1 - alpha)) / (alpha (alpha - 1)). With u =
    alpha v0 + (1 - alpha) v, that equals::

        (m - m0)^2 / (2 u) - (log u - (1 - alpha) log v - alpha log v0) / (2 alpha (alpha - 1))

    The scaling follows Álvarez Balanya, equation 3.5. Where u <= 0 the integral is infinite, and so
    is the result.

    Parameters
    ----------
    mean, var : torch.Tensor
        The mean m and the variance v of q. The variance must be positive.
    prior_mean, prior_var : torch.Tensor or float
        The mean m0 and the variance v0 of the prior. The variance must be positive.
    alpha : torch.Tensor or float
        The order of the divergence. 1 gives KL(q || prior), and 0 gives KL(prior || q).

    Returns
    -------
    torch.Tensor
        The divergence in nats for each element. The arguments are broadcast against each other.

    Examples
    --------
    >>> import torch
    >>> from calibayes import gvi
    >>> gvi.renyi_divergence(torch.tensor(0.7), torch.tensor(0.3), 0.0, 1.0, alpha=0.5)
    tensor(0.7193)
    """
    require_torch("calibayes.gvi")
    import torch

    shift = torch.as_tensor(mean - prior_mean)
    dtype = torch.promote_types(shift.dtype, torch.float32)
    var, prior_var, alpha = (
        torch.as_tensor(value, dtype=dtype, device=shift.device)
        for value in (var, prior_var, alpha)
    )
    if (var <= 0).any() or (prior_var <= 0).any():
        raise InputError("Variances must be positive.")
    divergence: Tensor = unchecked_renyi(shift, var, prior_var, alpha)
    return divergence


def unchecked_renyi(shift: Array, var: Array, prior_var: Array, alpha: Array) -> Array:
    """Return Rényi's divergence of two Gaussians whose means differ by `shift`, without checks.

    No array value is read on the CPU, so the CPU never has to wait for a GPU.
    """
    # The formula is 0/0 at alpha = 0 and 1. Swapping q and the prior turns alpha into 1 - alpha,
    # so only alpha near 1 needs care, and log1p is accurate there.
    xp, swap = namespace(alpha), alpha < 0.5
    first, second = xp.where(swap, prior_var, var), xp.where(swap, var, prior_var)
    gap = xp.where(swap, alpha, 1 - alpha)
    excess = (first - second) / second
    exists = gap * excess > -1
    growth = xp.where(exists, gap * excess, 0)  # u / second - 1
    slope = xp.where(gap == 0, excess, xp.log1p(growth) / xp.where(gap == 0, 1, gap))
    from_mean = shift * shift / (2 * second * (1 + growth))
    from_variance = (slope - xp.log(first / second)) / (2 * (1 - gap))
    return xp.where(exists, from_mean + from_variance, xp.inf)


def kl_gradient(mean: Array, log_variance: Array) -> tuple[Array, Array]:
    """Return the gradient of KL(q || N(0, 1)) with respect to the mean and the log-variance.

    This equals `renyi_gradient` at alpha = 1, and takes a quarter of the work.
    """
    by_log_variance = namespace(mean).exp(log_variance)
    by_log_variance -= 1
    by_log_variance *= 0.5
    return mean, by_log_variance


def renyi_gradient(mean: Array, log_variance: Array, alpha: Array) -> tuple[Array, Array]:
    """Return the gradient of Rényi's divergence of q from N(0, 1).

    With u = alpha + (1 - alpha) v, the gradients with respect to the mean and the log-variance are

        m / u    and    ((v - 1) / u + (alpha - 1) v (m / u)^2) / 2

    Unlike the divergence itself, neither gradient needs a special case at alpha = 1.
    """
    variance = namespace(mean).exp(log_variance)
    u = alpha + (1 - alpha) * variance
    by_mean = mean / u
    return by_mean, ((variance - 1) / u + (alpha - 1) * variance * by_mean * by_mean) / 2


def max_log_variance(alpha: Array) -> Array:
    """Return an upper bound on the log-variance that keeps Rényi's divergence finite.

    At the bound, u = alpha + (1 - alpha) v equals 0.01. For alpha <= 1 the bound is infinite.
    """
    xp = namespace(alpha)
    return xp.log1p(0.99 / xp.maximum(alpha - 1, 0))
