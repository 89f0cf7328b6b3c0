"""Changing probabilities without changing the decision."""

import numpy as np
from numpy.typing import NDArray

from calibayes.data.arrays import Floats, is_top, namespace

_LEAD = 1e-6  # of a kept top class over the classes that it was pooled with


def keep_top_class(probs: Floats, logits: Floats) -> Floats:
    """The nearest probabilities, in KL divergence, whose top class is that of the logits.

    The class shares its probability equally with those that overtook it, and gets a tiny lead.
    """
    xp, top = namespace(probs), is_top(logits)
    others = xp.where(top, 0.0, probs)
    ranked = -xp.sort(-xp.where(top, 2.0, probs), axis=1)[:, 1:]
    own = xp.sum(probs - others, axis=1, keepdims=True)
    pools = xp.cumulative_sum(xp.concat([own, ranked], axis=1), axis=1)
    sizes = xp.cumulative_sum(xp.ones_like(probs), axis=1)
    others = xp.minimum(others, xp.max(pools / sizes, axis=1, keepdims=True) * (1 - _LEAD))
    kept: Floats = xp.where(top, 1 - xp.sum(others, axis=1, keepdims=True), others)
    return kept


def is_decided_otherwise(repaired: Floats, plain: Floats, thresholds: Floats) -> NDArray[np.bool_]:
    """Return (n, 1) flags of the rows whose repaired top class contradicts their decisions.

    The decisions come from the unrepaired probabilities, `plain`. A row is flagged if the repair
    changes its top class although the row is accepted, or to a class outside its prediction set.
    `thresholds` holds the confidence at which a row is accepted, and then the probability at which
    a class joins the set, once for all classes or once for each.
    """
    xp = namespace(plain)
    is_accepted = xp.max(plain, axis=1, keepdims=True) >= float(thresholds[0])
    is_ruled_out = (is_accepted | (plain < thresholds[1:])) & ~is_top(plain)
    flags: NDArray[np.bool_] = xp.any(is_ruled_out & is_top(repaired), axis=1, keepdims=True)
    return flags
