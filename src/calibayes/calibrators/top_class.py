"""Changing probabilities without changing the decision."""

from calibayes.predictions import Floats, is_top, namespace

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
