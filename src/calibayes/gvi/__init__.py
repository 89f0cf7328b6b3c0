"""Generalized Variational Inference for small networks, many models at a time.

The two divergences are public. The modules of this package are private.
"""

from calibayes.gvi.divergences import kl_divergence, renyi_divergence

__all__ = ["kl_divergence", "renyi_divergence"]
