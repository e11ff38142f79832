"""Our step, through the code that `fit` runs, the drawing of batches included.

The third argument holds keywords for `from_paper`, as JSON.
"""

import itertools
import json
import sys

import numpy as np
import protocol

from deepwarp import DeepGPRegressor
from deepwarp.data.dataset import Dataset, Units
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling
from deepwarp.inference.deep.arguments import resolve
from deepwarp.inference.deep.dsvi import TableProblem, steps_of
from deepwarp.models.dsvi.initialise import initialise
from deepwarp.models.dsvi.precision import with_precision
from deepwarp.runtime.compiling import numerics
from deepwarp.training.loop import AdamTrainer


def make_burst(**arguments):
    """A function that takes 100 more steps of `from_paper(**arguments)`."""
    x, y = protocol.problem()
    settings = resolve(DeepGPRegressor.from_paper(**arguments).get_params(), *x.shape)
    with numerics():
        model = with_precision(
            initialise(settings.architecture, x, y[:, None], 0), settings.precision
        )
    dataset = Dataset.in_memory(Units(Scaling.none(), Scaling.none()), Observations(x, y[:, None]))
    steps = steps_of(dataset, protocol.BATCH, 0)
    problem = TableProblem(model, steps, len(x), n_samples=1, seed=0)
    trainer, length = AdamTrainer(problem, model, settings.max_iter), problem.steps_per_call
    starts = itertools.count(0, length)

    def burst(steps=100):
        with numerics():
            for start in itertools.islice(starts, steps // length):
                assert trainer.run(start, np.full(length, protocol.RATE), length)
                trainer.adjust_precision()
        return steps

    return burst


if __name__ == "__main__":
    shape = {"n_layers": int(sys.argv[1]), "width": int(sys.argv[2])}
    shape["n_inducing"] = protocol.INDUCING
    protocol.serve(make_burst(**shape, **json.loads(sys.argv[3])))
