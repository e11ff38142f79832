"""The single GPs in a composite posterior, and its predictions of left-out rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from deepwarp.arrays import Floats
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.models.lattice import Lattice
from deepwarp.predictive.autoregressive import AutoregressiveOutput
from deepwarp.predictive.classes import OneVsRest
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts
from deepwarp.predictive.ordinal import CumulativeLink
from deepwarp.predictive.posterior import (
    Ensemble,
    IndependentOutputs,
    Latent,
    Member,
    Posterior,
    Predictor,
    Sampler,
    SingleGP,
)
from deepwarp.predictive.warped import WarpedGP


class Leaf(NamedTuple):
    member: Member
    output: int | None = None  # This is the output or the class, if the GP serves only one.
    within: tuple[Hurdle | MixtureOfExperts | AutoregressiveOutput, ...] = ()

    @property
    def gp(self) -> SingleGP:
        return self.member.gp

    @property
    def is_deep(self) -> bool:
        return self.gp.is_deep


def leaves(ensemble: Ensemble, output: int | None = None) -> Iterator[Leaf]:
    """Yield the GPs of the usual targets, and no gate, expert of extremes or auxiliary output."""
    for member in ensemble.members:
        match member.posterior:
            case (
                Hurdle(rest=part) | MixtureOfExperts(usual=part) | AutoregressiveOutput(own=part)
            ) as whole:
                yield from (a._replace(within=(whole, *a.within)) for a in leaves(part, output))
            case OneVsRest((only,)) | CumulativeLink(only):
                yield from leaves(only)
            case IndependentOutputs(each) | OneVsRest(each):
                for index, inner in enumerate(each):
                    yield from leaves(inner, index)
            case _:
                yield Leaf(member, output)


def without_lattices(ensemble: Ensemble) -> Ensemble:
    """Return the posterior as it is before its functions are made monotone."""

    def relaxed(posterior: Posterior) -> Posterior:
        match posterior:
            case WarpedGP(lattice=Lattice()):
                return replace(posterior, lattice=None)
            case CumulativeLink(latent):
                return posterior._replace(latent=without_lattices(latent))
            case IndependentOutputs(outputs):
                return IndependentOutputs(tuple(map(without_lattices, outputs)))
        return posterior

    return Ensemble(tuple(m._replace(posterior=relaxed(m.posterior)) for m in ensemble.members))


def has_left_out(ensemble: Ensemble) -> bool:
    return all(leaf.member.loo_moments is not None for leaf in leaves(ensemble))


def loo_posterior(ensemble: Ensemble) -> Ensemble:
    """Return a posterior that predicts each training row without it, given the row's number."""
    return Ensemble(tuple(m._replace(posterior=_loo_member(m)) for m in ensemble.members))


def _loo_member(member: Member) -> Posterior:
    match member.posterior:
        case Hurdle(gate, rest) as hurdle:
            return hurdle._replace(gate=loo_posterior(gate), rest=loo_posterior(rest))
        case MixtureOfExperts(gate, usual, extreme, threshold, side):
            return MixtureOfExperts(
                loo_posterior(gate), loo_posterior(usual), loo_posterior(extreme), threshold, side
            )
        case AutoregressiveOutput(own):
            return loo_posterior(own)
        case IndependentOutputs(outputs):
            return IndependentOutputs(tuple(map(loo_posterior, outputs)))
    if member.loo_moments is None:
        raise ValueError(
            "loo_dist needs a default model of at most 2,048 rows, or one with n_members=0 that "
            "keeps all its rows. Fit such a one, or use sklearn's cross_val_predict."
        )
    return _LeftOutGP(member.gp, member.loo_moments)


class _LeftOutGP(NamedTuple):
    gp: SingleGP
    loo_moments: Floats

    def latent(self) -> Latent:
        return lambda numbers: LatentMoments.from_array(self.loo_moments[numbers[:, 0].astype(int)])

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        return lambda numbers: self.gp.observe(self.latent()(numbers), noise=noise)

    def sampler(self) -> Sampler:
        raise TypeError("Rows that were each left out have no function in common.")
