"""Does depth lose on the evidence, or only on the slack of the 2013 bound?

Ten rows come from two latent layers of one dimension. Each model is trained on the bound. At its
kernels and noises, annealed importance sampling (Neal 2001) estimates log p(Y) under exact GPs.
"""

import numpy as np
from common import RESULTS, markdown, mean_and_error, parser, run_missing
from latent_common import gp_draws
from scipy.special import logsumexp

from deepwarp.inference.collapsed.configuration import LatentConfig
from deepwarp.inference.collapsed.training import bound_data, train_hierarchy
from deepwarp.models.collapsed.initialise import HierarchySpec
from deepwarp.training.context import RunContext

ROWS, OUTPUTS, CHAINS, TEMPERATURES = 10, 6, 64, 4000
# From the data up, each layer's kernel variance, lengthscale and noise variance.
TRUTH = [(1.0, 1.0, 0.2**2), (1.0, 1.0, 0.1**2)]
# The depth, and the floor under the signal-to-noise ratio.
MODELS = {"1 layer": (1, None), "2 free": (2, None), "3 free": (3, None)}
MODELS |= {"2 held": (2, 10.0), "3 held": (3, 10.0)}


def drawn(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((ROWS, 1))
    for (_, _, noise), count in zip(TRUTH[::-1], (1, OUTPUTS), strict=True):
        x = gp_draws(x, count, rng) + np.sqrt(noise) * rng.standard_normal((ROWS, count))
    return x


def trained(y, depth, min_snr):
    """The bound, and the layers at which it is reached."""
    spec = HierarchySpec(
        (1,) * depth, (("rbf",),) * depth, ((ROWS,),) * depth, (((0,),),) * (depth - 1)
    )
    config = LatentConfig(spec, greedy=True, n_init=3, max_iter=1000, min_snr=min_snr)
    best = train_hierarchy(config, [y], bound_data([y], config), 0, RunContext())[0]
    values = [
        (m.kernel.variance.value, m.kernel.lengthscale.value[0], m.noise_variance)
        for (m,) in best.model.mappings
    ]
    return best.bound, np.array(values)


def covariance_root(x, layer):
    variance, lengthscale, noise = layer
    kernel = variance * np.exp(-0.5 * ((x[:, :, None] - x[:, None, :]) / lengthscale) ** 2)
    return np.linalg.cholesky(kernel + noise * np.eye(x.shape[1]))


def log_likelihood(normals, layers, y):
    """log p(Y | X) for each chain, where (layers, chains, rows) standard normals make X."""
    x = normals[-1]
    for layer, own in zip(layers[:0:-1], normals[-2::-1], strict=True):
        x = np.matvec(covariance_root(x, layer), own)
    root = covariance_root(x, layers[0])
    log_det = 2 * np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    misfit = np.sum(np.linalg.solve(root, y[None]) ** 2, axis=(1, 2))
    return -0.5 * (misfit + y.shape[1] * log_det + y.size * np.log(2 * np.pi))


def annealed(layers, y, rng):
    """Each move leaves the prior as it is, so only the tempered likelihood decides on it."""
    normals = rng.standard_normal((len(layers), CHAINS, len(y)))
    current, log_weights = log_likelihood(normals, layers, y), np.zeros(CHAINS)
    powers = np.linspace(0, 1, TEMPERATURES + 1) ** 3
    for power, rise in zip(powers[1:], np.diff(powers), strict=True):
        log_weights += rise * current
        for _ in layers:
            moves = rng.random(normals.shape) < 2 / len(y)
            angle = moves * np.pi / 2 * 0.02 ** rng.random((1, CHAINS, 1))
            proposal = np.cos(angle) * normals + np.sin(angle) * rng.standard_normal(normals.shape)
            proposed = log_likelihood(proposal, layers, y)
            taken = np.log(rng.random(CHAINS)) < power * (proposed - current)
            normals[:, taken], current[taken] = proposal[:, taken], proposed[taken]
    return logsumexp(log_weights, b=1 / CHAINS)


def plain_monte_carlo(layers, y, rng, count=400_000):
    normals = rng.standard_normal((len(layers), count, len(y)))
    return logsumexp(log_likelihood(normals, layers, y), b=1 / count)


def run(model, seed):
    y, rng = drawn(seed), np.random.default_rng([seed, 1])
    bound, layers = (np.nan, TRUTH) if model == "truth" else trained(y, *MODELS[model])
    first, second = annealed(layers, y, rng), annealed(layers, y, rng)
    few = y[:4]  # on so few rows, draws from the prior can check the annealing
    return {
        "bound": bound,
        "evidence": np.logaddexp(first, second) - np.log(2),
        "between_runs": abs(first - second),
        "from_monte_carlo": abs(annealed(layers, few, rng) - plain_monte_carlo(layers, few, rng)),
    }


if __name__ == "__main__":
    options = parser(__doc__, data=False).parse_args()
    tasks = [{"model": model, "seed": seed} for seed in range(8) for model in [*MODELS, "truth"]]
    rows = run_missing(run, tasks, RESULTS / "evidence.csv", options.jobs)
    rows["slack"] = rows.evidence - rows.bound
    shallow = rows[rows.model == "1 layer"].set_index("seed")
    for column in ("bound", "evidence"):
        rows[column] -= rows.seed.map(shallow[column])
    gains = rows.groupby("model", sort=False)[["bound", "evidence", "slack"]]
    print(markdown(gains.agg(lambda values: mean_and_error(values, 1))))
    print(rows[["between_runs", "from_monte_carlo"]].agg(["median", "max"]))
