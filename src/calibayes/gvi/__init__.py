"""Generalized Variational Inference (GVI) for small networks, training many models at a time.

`kl_divergence` and `renyi_divergence` are public. The modules of this package are private.
"""

from calibayes.gvi.divergences import kl_divergence, renyi_divergence

__all__ = ["kl_divergence", "renyi_divergence"]
