"""Passing the arguments of `CalibratedClassifier.fit` on to the splitter and the estimator."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import metadata_routing as routing
from sklearn.utils.validation import has_fit_parameter


class Params(NamedTuple):
    """The keyword arguments for the splitter, and for `cross_validate` to pass to the estimator."""

    split: dict[str, Any]
    cross_validate: dict[str, Any]
    lacks_weights: bool  # Whether there are sample weights that the estimator cannot take.


def route(router: Any, estimator: Any, own: dict[str, Any], others: dict[str, Any]) -> Params:
    """Distribute the weights, groups and times in `own`, and the estimator's other arguments.

    Without metadata routing, the estimator gets each of `own` that its `fit` names.
    """
    own = {name: each for name, each in own.items() if each is not None}
    keywords = {name: key for name in own if (key := _keyword(estimator, name))}
    lacks_weights = "sample_weight" in own.keys() - keywords.keys()
    if not get_config()["enable_metadata_routing"]:
        passed = {key: own[name] for name, key in keywords.items()}
        return Params({"groups": own.get("groups")}, others | passed, lacks_weights)
    routed, given = routing.process_routing(router, "fit", **own, **others), own | others
    taken = routing.get_routing_for_object(estimator).consumes("fit", given)
    passed = {name: given[name] for name in taken}
    return Params(routed.splitter.split, passed, lacks_weights and "sample_weight" not in taken)


def from_fit_to(method: str) -> routing.MethodMapping:
    """Return the mapping that routes the arguments of `fit` to the named method."""
    return routing.MethodMapping().add(caller="fit", callee=method)


def _keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword that passes an argument to `fit` or to a pipeline's last step, if any."""
    if not isinstance(estimator, Pipeline):
        return name if has_fit_parameter(estimator, name) else None
    step, last = estimator.steps[-1]
    return (keyword := _keyword(last, name)) and f"{step}__{keyword}"
