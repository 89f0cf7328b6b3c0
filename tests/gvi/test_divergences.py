import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm
from torch.distributions import Normal
from torch.distributions import kl_divergence as torch_kl

from calibayes.gvi import kl_divergence, renyi_divergence
from calibayes.gvi.divergences import max_log_variance, renyi_gradient

means = st.floats(-3, 3)
variances = st.floats(0.05, 4)


def doubles(*values):
    return [torch.tensor(value, dtype=torch.float64) for value in values]


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [(0.1, 1.158402), (0.5, 0.719330), (1, 0.496986), (1.5, 0.382736), (2.5, 0.264595)],
)
def test_renyi_divergence_matches_reference_values(alpha, expected):
    value = renyi_divergence(torch.tensor(0.7), torch.tensor(0.3), 0.0, 1.0, alpha)
    assert value.item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("alpha", [0.1, 0.4, 0.5, 0.9, 1.5, 2.5])
@pytest.mark.parametrize("gaussians", [(0.7, 0.3, 0, 1), (-1, 0.05, 0.5, 2), (0.2, 0.9, 0, 0.8)])
def test_renyi_divergence_matches_quadrature(alpha, gaussians):
    mean, var, prior_mean, prior_var = gaussians

    def integrand(x):
        log_q, log_prior = norm.logpdf(x, [mean, prior_mean], np.sqrt([var, prior_var]))
        return np.exp(alpha * log_q + (1 - alpha) * log_prior)

    integral, _ = quad(integrand, -20, 20, points=[mean], epsabs=1e-13, epsrel=1e-13)
    expected = np.log(integral) / (alpha * (alpha - 1))
    assert renyi_divergence(*doubles(*gaussians), alpha).item() == pytest.approx(expected, abs=1e-9)


@given(means, variances, means, variances)
def test_the_limits_are_kl_in_both_directions(mean, var, prior_mean, prior_var):
    arguments = doubles(mean, var, prior_mean, prior_var)
    q, prior = Normal(arguments[0], arguments[1].sqrt()), Normal(arguments[2], arguments[3].sqrt())
    torch.testing.assert_close(kl_divergence(*arguments), torch_kl(q, prior))
    torch.testing.assert_close(renyi_divergence(*arguments, 0), torch_kl(prior, q))


@pytest.mark.parametrize("alpha", [1 - 1e-6, 1 + 1e-6, 1 + 1e-4, 1e-6])
def test_float32_does_not_cancel_near_the_limits(alpha):
    single = renyi_divergence(torch.tensor(0.7), torch.tensor(0.3), 0.0, 1.0, alpha)
    limit = renyi_divergence(*doubles(0.7, 0.3, 0, 1), round(alpha))
    assert single.dtype == torch.float32
    assert single.item() == pytest.approx(limit.item(), rel=1e-4)


@given(means, variances, st.floats(0.01, 10))
def test_renyi_divergence_is_never_negative_or_nan(mean, var, alpha):
    assert renyi_divergence(*doubles(mean, var, 0, 1), alpha) >= -1e-12


def test_an_undefined_divergence_is_infinite_and_its_gradient_is_not_nan():
    var = torch.tensor([0.5, 2.0, 5.0], requires_grad=True)
    value = renyi_divergence(torch.ones(3), var, 0.0, 1.0, 2.0)
    value.sum().backward()
    assert value.isposinf().tolist() == [False, True, True]
    assert var.grad.isfinite().all()


def test_a_variance_of_zero_is_refused():
    with pytest.raises(ValueError, match="positive"):
        kl_divergence(torch.zeros(1), torch.zeros(1), 0.0, 1.0)


@given(means, st.floats(-12, 2), st.sampled_from([0.01, 0.1, 0.5, 1.0, 1.5, 2.5]))
def test_closed_form_gradient_matches_autograd(mean, log_variance, alpha):
    mean, log_variance, alpha = doubles(mean, log_variance, alpha)
    log_variance = log_variance.minimum(max_log_variance(alpha))
    leaves = mean.requires_grad_(), log_variance.requires_grad_()
    value = renyi_divergence(mean, log_variance.exp(), 0.0, 1.0, alpha)
    torch.testing.assert_close(renyi_gradient(*leaves, alpha), torch.autograd.grad(value, leaves))


@pytest.mark.parametrize("alpha", [1.0001, 1.5, 2.5, 100.0])
def test_renyi_divergence_is_finite_at_the_largest_allowed_variance(alpha):
    variance = max_log_variance(torch.tensor(alpha)).exp()
    assert variance > 1  # the bound allows the prior's own variance
    assert renyi_divergence(torch.tensor(1.0), variance, 0.0, 1.0, alpha).isfinite()
