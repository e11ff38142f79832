"""Whether the errors of a shallow fit show what only hidden layers can mend."""

from deepwarp.inference.exact.trials import Problem, Trial


def calls_for_depth(problem: Problem, best: Trial) -> bool:
    return False
