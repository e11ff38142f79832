"""The single GPs in a composite posterior, and its predictions of left-out rows."""

from collections.abc import Iterator
from typing import NamedTuple

from deepwarp.arrays import Floats
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.predictive.borrowing import Borrowing
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts, OneVsRest
from deepwarp.predictive.posterior import (
    Ensemble,
    Latent,
    Member,
    Posterior,
    Predictor,
    Sampler,
    SideBySide,
    SingleGP,
)


class Leaf(NamedTuple):
    member: Member
    output: int | None = None  # This is the output or the class, if the GP serves only one.
    within: tuple[Hurdle | MixtureOfExperts | Borrowing, ...] = ()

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
            case (Hurdle(rest=part) | MixtureOfExperts(usual=part) | Borrowing(own=part)) as whole:
                yield from (a._replace(within=(whole, *a.within)) for a in leaves(part, output))
            case OneVsRest((only,)):
                yield from leaves(only)
            case SideBySide(each) | OneVsRest(each):
                for index, inner in enumerate(each):
                    yield from leaves(inner, index)
            case _:
                yield Leaf(member, output)


def has_left_out(ensemble: Ensemble) -> bool:
    return all(leaf.member.table is not None for leaf in leaves(ensemble))


def left_out(ensemble: Ensemble) -> Ensemble:
    """Return a posterior that predicts each training row without it, given the row's number."""
    return Ensemble(tuple(m._replace(posterior=_left_out(m)) for m in ensemble.members))


def _left_out(member: Member) -> Posterior:
    match member.posterior:
        case Hurdle(gate, rest) as hurdle:
            return hurdle._replace(gate=left_out(gate), rest=left_out(rest))
        case MixtureOfExperts(gate, usual, extreme, threshold, side):
            return MixtureOfExperts(
                left_out(gate), left_out(usual), left_out(extreme), threshold, side
            )
        case Borrowing(own):
            return left_out(own)
        case SideBySide(outputs):
            return SideBySide(tuple(map(left_out, outputs)))
    if member.table is None:
        raise ValueError(
            "loo_dist needs a default model of at most 2,048 rows, or one with n_members=0 that "
            "keeps all its rows. Fit such a one, or use sklearn's cross_val_predict."
        )
    return _LeftOutGP(member.gp, member.table)


class _LeftOutGP(NamedTuple):
    gp: SingleGP
    table: Floats

    def latent(self) -> Latent:
        return lambda numbers: LatentMoments.from_array(self.table[numbers[:, 0].astype(int)])

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        return lambda numbers: self.gp.observe(self.latent()(numbers), noise=noise)

    def sampler(self) -> Sampler:
        raise TypeError("Rows that were each left out have no function in common.")
