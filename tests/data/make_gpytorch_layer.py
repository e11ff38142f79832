"""Writes gpytorch_layer.json: a whitened layer's marginals and KL, by GPyTorch.

Run it where the packages of benchmarks/peers/gpytorch.txt are installed.
"""

import json
from pathlib import Path

import gpytorch
import torch
from gpytorch import kernels as k

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
M, D, W, N = 6, 3, 2, 5
z, x, mean = torch.randn(M, D), torch.randn(N, D), torch.randn(W, M)
factor = 0.3 * torch.randn(W, M, M).tril() + torch.eye(M)
lengthscale, period, variance, alpha = [0.7, 1.3, 2.1], [1.5, 2.5, 4.0], 1.7, 0.8


def scaled(kernel, **values):
    for name, value in values.items():
        setattr(kernel, name, torch.tensor(value))
    outer = k.ScaleKernel(kernel)
    outer.outputscale = variance
    return outer


def radial(kind, **options):
    return scaled(kind(ard_num_dims=D, **options), lengthscale=lengthscale)


squares = [value**2 for value in lengthscale]
KERNELS = {
    "rbf": radial(k.RBFKernel),
    "matern12": radial(k.MaternKernel, nu=0.5),
    "matern32": radial(k.MaternKernel, nu=1.5),
    "matern52": radial(k.MaternKernel, nu=2.5),
    "rational_quadratic": scaled(k.RQKernel(ard_num_dims=D), lengthscale=lengthscale, alpha=alpha),
    # GPyTorch does not square the periodic kernel's lengthscale.
    "periodic": scaled(k.PeriodicKernel(ard_num_dims=D), lengthscale=squares, period_length=period),
    "rbf+linear": radial(k.RBFKernel)
    + scaled(k.LinearKernel(ard_num_dims=D), variance=[1 / value for value in squares]),
    "rbf*matern32": radial(k.RBFKernel) * radial(k.MaternKernel, nu=1.5),
}


class Layer(gpytorch.models.ApproximateGP):
    def __init__(self, kernel):
        q = gpytorch.variational.CholeskyVariationalDistribution(M, batch_shape=torch.Size([W]))
        q.variational_mean.data, q.chol_variational_covar.data = mean, factor
        super().__init__(gpytorch.variational.VariationalStrategy(self, z, q, jitter_val=1e-10))
        self.variational_strategy.variational_params_initialized.fill_(1)
        self.kernel = kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(torch.zeros(x.shape[:-1]), self.kernel(x))


def values(kernel):
    layer = Layer(kernel)
    f, kl = layer(x), layer.variational_strategy.kl_divergence().sum()
    return {"mean": f.mean.T.tolist(), "variance": f.variance.T.tolist(), "kl": kl.item()}


given = {"z": z, "x": x, "mean": mean, "factor": factor}
record = {
    "gpytorch": gpytorch.__version__,
    **{name: tensor.tolist() for name, tensor in given.items()},
    **{"lengthscale": lengthscale, "period": period, "variance": variance, "alpha": alpha},
    "kernels": {name: values(kernel) for name, kernel in KERNELS.items()},
}
Path(__file__).with_name("gpytorch_layer.json").write_text(json.dumps(record) + "\n")
