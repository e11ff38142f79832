"""Numbers as a reader wants them."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deepwarp.analysis.scores import Estimate

HEADINGS = {"nll": "NLL", "rmse": "RMSE", "crps": "CRPS", "coverage": "95% coverage"}
HEADINGS |= {"log_loss": "Log loss", "brier": "Brier", "accuracy": "Accuracy", "auc": "AUC"}
_SHARES = ("coverage", "accuracy")


def plain(value: float, digits: int = 3) -> str:
    """Format a number to these significant digits, with an exponent only if huge or tiny."""
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    places = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def with_error(name: str, estimate: "Estimate") -> str:
    value, error = estimate
    if name in _SHARES:
        return f"{value:.1%}" + ("" if error is None else f" ± {error:.1%}")
    if name in ("nll", "auc"):
        return f"{value:.3f}" + ("" if error is None else f" ± {error:.3f}")
    return plain(value) + ("" if error is None else f" ± {plain(error, 2)}")
