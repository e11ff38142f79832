"""GPyTorch's deep GP in float32. The third argument is the number of threads.

A layer's outputs share one kernel and one set of inducing points, as ours do, which spares
GPyTorch a factorisation an output. Batches are indexed directly, without a DataLoader.
"""

import itertools
import sys

import gpytorch
import protocol
import torch
from gpytorch.models.deep_gps import DeepGP, DeepGPLayer


class Layer(DeepGPLayer):
    def __init__(self, points, inputs, outputs):
        shape = torch.Size([] if outputs is None else [outputs])
        q = gpytorch.variational.CholeskyVariationalDistribution(len(points), batch_shape=shape)
        strategy = gpytorch.variational.VariationalStrategy(self, points[:, :inputs].clone(), q)
        super().__init__(strategy, inputs, outputs)
        self.skip = None if outputs is None else torch.eye(inputs, outputs)
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=inputs))

    def forward(self, x):
        mean = x.new_zeros(x.shape[:-1])
        return gpytorch.distributions.MultivariateNormal(mean, self.kernel(x))


class Model(DeepGP):
    def __init__(self, points, widths):
        super().__init__()
        pairs = itertools.pairwise([*widths[:-1], None])
        self.layers = torch.nn.ModuleList(Layer(points, *pair) for pair in pairs)
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood()

    def forward(self, x):
        *hidden, last = self.layers
        sampled = False
        for layer in hidden:
            f = layer(x, are_samples=sampled)
            x = x @ layer.skip + f.mean + f.variance.sqrt() * torch.randn_like(f.mean)
            sampled = True
        return last(x, are_samples=sampled)


def main():
    torch.set_num_threads(int(sys.argv[3]))
    torch.set_default_device(protocol.DEVICE)
    x, y = (torch.tensor(a, dtype=torch.float32) for a in protocol.problem())
    model = Model(x[: protocol.INDUCING], protocol.widths())
    elbo = gpytorch.mlls.DeepApproximateMLL(
        gpytorch.mlls.VariationalELBO(model.likelihood, model, len(x))
    )
    adam = torch.optim.Adam(model.parameters(), lr=protocol.RATE, fused=True)

    def burst(steps=30):
        with gpytorch.settings.num_likelihood_samples(1), gpytorch.settings.debug(False):
            for rows in torch.randint(len(x), (steps, protocol.BATCH)):
                adam.zero_grad()
                loss = -elbo(model(x[rows]), y[rows])
                loss.backward()
                adam.step()
        assert torch.isfinite(loss)
        return steps

    protocol.serve(burst)


if __name__ == "__main__":
    main()
