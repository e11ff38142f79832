"""What may be known of a likelihood without building it, which needs JAX."""

from typing import NamedTuple

from deepwarp.arrays import Floats, Mask


class Traits(NamedTuple):
    """What holds of a likelihood for all its parameter values. The defaults are a normal's."""

    heavy_tailed: bool = False
    varies: bool = False  # with the input
    known: bool = False  # given for each row, and not learned
    discrete: bool = False  # so its targets have no unit
    anchored: bool = False  # zero is a special point, so a target is scaled but not centred
    dispersed: bool = False  # a count may scatter more than a Poisson's


class Misfits(NamedTuple):
    """Targets that a likelihood rules out, and the words for them."""

    where: Mask
    fault: str
    remedy: str


NAMED_TRAITS = {
    "gaussian": Traits(),
    "student_t": Traits(heavy_tailed=True),
    "heteroscedastic": Traits(varies=True),
    "heteroscedastic_student_t": Traits(heavy_tailed=True, varies=True),
    "poisson": Traits(discrete=True),
    "negative_binomial": Traits(discrete=True, dispersed=True),
}


def no_counts(y: Floats) -> Misfits:
    remedy = "Give whole numbers from 0, or another likelihood"
    return Misfits((y < 0) | (y % 1 != 0), "are no counts", remedy)
