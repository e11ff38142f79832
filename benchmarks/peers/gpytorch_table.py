"""GPyTorch's two-layer deep GP as Salimbeni and Deisenroth set it up, on standardised data."""

import gpytorch
import torch
from gpytorch_step import Model
from sklearn.cluster import KMeans


class DeepFit:
    """As wide as the input, with a skip mean, 100 inducing points by k-means and batches of 256."""

    def __init__(self, x, y):
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.x, self.y = (torch.tensor(a, dtype=torch.float32) for a in (x, y))
        means = KMeans(min(100, len(x)), n_init=1, random_state=0).fit(x[:10_000])
        points, width = torch.tensor(means.cluster_centers_, dtype=torch.float32), x.shape[1]
        self.model = model = Model(points, [width, width, 1])
        for layer, variance in zip(model.layers, (0.05, 1.0), strict=True):
            layer.kernel.outputscale, layer.kernel.base_kernel.lengthscale = variance, width**0.5
            layer.variational_strategy.variational_params_initialized.fill_(1)
            layer.variational_strategy._variational_distribution.chol_variational_covar.data *= 0.1
        model.likelihood.noise = 0.05
        elbo = gpytorch.mlls.VariationalELBO(model.likelihood, model, len(x))
        self.elbo = gpytorch.mlls.DeepApproximateMLL(elbo)
        self.adam = torch.optim.Adam(model.parameters(), fused=True)

    def step(self, rate):
        self.adam.param_groups[0]["lr"] = rate
        rows = torch.randperm(len(self.x))[:256]
        with gpytorch.settings.num_likelihood_samples(1), gpytorch.settings.debug(False):
            self.adam.zero_grad()
            (-self.elbo(self.model(self.x[rows]), self.y[rows])).backward()
            self.adam.step()

    def predict(self, x, samples=50):
        """The means and standard deviations of each row's mixture, noise included."""
        parts = []
        with torch.no_grad(), gpytorch.settings.num_likelihood_samples(samples):
            for rows in torch.tensor(x, dtype=torch.float32).split(100):
                f = self.model(rows)
                moments = torch.stack([f.mean, (f.variance + self.model.likelihood.noise).sqrt()])
                parts.append(moments.reshape(2, -1, len(rows)))
        return torch.cat(parts, dim=2).mT.double().numpy()
