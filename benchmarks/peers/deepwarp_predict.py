"""Our predictions with intervals, through the public methods."""

import sys
import warnings

import numpy as np
import protocol

from deepwarp import DeepGPRegressor


def main():
    x, y = protocol.problem()
    model = DeepGPRegressor.from_paper(
        n_layers=int(sys.argv[1]),
        width=int(sys.argv[2]),
        n_inducing=protocol.INDUCING,
        n_predict_samples=protocol.SAMPLES,
        max_iter=300,  # so that the paths differ, and the quantiles are no easier than in real use
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(x, y)

    new = protocol.problem(protocol.PREDICTED)[0]

    def burst():
        found = model.predict_dist(new)
        assert np.isfinite([found.mean(), found.std(), *found.interval(0.95)]).all()
        return protocol.PREDICTED

    protocol.serve(burst)


if __name__ == "__main__":
    main()
