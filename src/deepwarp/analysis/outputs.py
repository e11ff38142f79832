"""Which of a regressor's outputs is meant."""

from deepwarp.arguments import normalise_name
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.supervised import Supervised
from deepwarp.estimators.trained import fitted_of, target_names
from deepwarp.predictive.fitted import Fitted


def fitted_regressor(model: object) -> Fitted:
    if not isinstance(model, DeepGPRegressor):
        raise ValueError(f"This needs a DeepGPRegressor, not a {type(model).__name__}.")
    return fitted_of(model)


def result_names(model: Supervised) -> list[str]:
    """Without names, one output is y, and several are y0, y1 and so on."""
    count, inputs = fitted_of(model).units.n_outputs, fitted_of(model).encoding.names
    names = target_names(model) or ([f"y{k}" for k in range(count)] if count > 1 else ["y"])
    return [f"{name} (result)" if name in inputs else name for name in names]


def output_named(model: Supervised, output: object) -> int:
    """Find an output by name or position. A single output without a name matches any."""
    names = result_names(model)
    if len(names) == 1 and (output is None or not target_names(model)):
        return 0
    for match in (
        lambda k: output in (names[k], k),
        lambda k: normalise_name(str(output)) == normalise_name(names[k]),
    ):
        if found := list(filter(match, range(len(names)))):
            return found[0]
    raise ValueError(
        f"The model has {len(names)} output{'s' * (len(names) > 1)}. Say which one is meant: one "
        f"of {target_names(model) or [*range(len(names))]}; got {output!r}."
    )
