"""Changing probabilities without changing the predicted class."""

from calibayes.data.arrays import Array, Floats, is_top, namespace

_LEAD = 1e-6  # The relative margin of a restored top class over the classes that had overtaken it.


def keep_top_class(probs: Floats, scores: Floats) -> Array:
    """Return the probabilities nearest to `probs` (in KL) that keep the top class of `scores`.

    That class shares its probability equally with the classes that overtook it, plus a tiny lead.
    """
    xp, top = namespace(probs), is_top(scores)
    others = xp.where(top, 0.0, probs)
    ranked = -xp.sort(-xp.where(top, 2.0, probs), axis=1)[:, 1:]
    own = xp.sum(probs - others, axis=1, keepdims=True)
    pools = xp.cumulative_sum(xp.concat([own, ranked], axis=1), axis=1)
    sizes = xp.cumulative_sum(xp.ones_like(probs), axis=1)
    others = xp.minimum(others, xp.max(pools / sizes, axis=1, keepdims=True) * (1 - _LEAD))
    return xp.where(top, 1 - xp.sum(others, axis=1, keepdims=True), others)
