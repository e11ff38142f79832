"""Each output's likelihood and warp, and the few pairs of options that make no sense."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from deepwarp.arguments import by_output, is_auto
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.likelihoods import (
    Known,
    Likelihood,
    Softmax,
    as_likelihood,
    with_warp,
)
from deepwarp.core.traits import Traits
from deepwarp.inference.configuration import Observation
from deepwarp.inference.efforts import Task


class Output(NamedTuple):
    likelihood: Likelihood
    warp: Flow | None
    is_open: bool  # whether its noise is ours to choose
    given: tuple[object, object]  # the likelihood and the warp, as the arguments would have them

    @property
    def observation(self) -> Observation:
        whole = with_warp(self.likelihood, self.warp)
        return Observation(whole.traits, self.is_open, False, self.warp, whole.misfits)


def outputs_of(
    arguments: Mapping[str, object], task: Task, flow: Flow | None, noise: str
) -> list[Output]:
    """Under the output `flow`, where the likelihood "auto" stands for `noise`."""
    if task.shares is not None:
        return [Output(Softmax(task.shares), None, False, (None, None))]
    likelihoods = by_output(arguments["likelihood"], task.outputs, "likelihood", "auto")
    warps = by_output(arguments["target_warp"], task.outputs, "target_warp", None)
    outputs = []
    for name, likelihood, warp, known in zip(
        task.outputs, likelihoods, warps, task.noises, strict=True
    ):
        try:
            outputs.append(_output(likelihood, None if is_auto(warp) else warp, known, flow, noise))
        except ValueError as error:
            raise ValueError(f"Output {name!r}: {error}") if len(warps) > 1 else error from None
    return outputs


def _output(
    named: object, named_warp: object, known: tuple[float, float], flow: Flow | None, noise: str
) -> Output:
    warp, (least, most) = as_flow(named_warp, "target_warp"), known
    # A flow, a warp or a known noise is the user's own account of the noise's shape.
    is_open = is_auto(named) and flow is None and warp is None and bool(np.isnan(least))
    named = noise if is_open else "gaussian" if is_auto(named) else named
    likelihood = as_likelihood(named)
    if not np.isnan(least):
        if likelihood.traits != Traits():
            raise ValueError("A known noise is normal. Leave out either noise or likelihood.")
        if warp is not None and most > 0:
            raise ValueError(
                "A known noise is in the target's units, and under a target_warp the noise is in "
                "warped ones. Give an output_flow instead, such as 'exp' for the warp 'log'."
            )
        if flow is not None and least == 0:
            raise ValueError(
                "With noise=0, an output_flow is the inverse of a target_warp. Give that instead, "
                "such as 'log' for the flow 'exp'."
            )
        likelihood = Known()
    with_warp(likelihood, warp).check_flow(flow)
    return Output(likelihood, warp, is_open, (named, named_warp))
