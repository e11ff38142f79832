"""GPyTorch's predictions with intervals. The third argument is "threads,rows to a call".

Its interval is the mean and two standard deviations, which costs less than our exact quantiles.
"""

import sys

import gpytorch
import protocol
import torch
from gpytorch_step import Model


def main():
    threads, size = map(int, sys.argv[3].split(","))
    torch.set_num_threads(threads)
    torch.set_default_device(protocol.DEVICE)
    x = torch.tensor(protocol.problem(protocol.PREDICTED)[0], dtype=torch.float32)
    model = Model(x[: protocol.INDUCING], protocol.widths()).eval()
    settings = gpytorch.settings

    def burst():
        parts = []
        with (
            torch.no_grad(),
            settings.num_likelihood_samples(protocol.SAMPLES),
            settings.debug(False),
        ):
            for rows in x.split(size):
                f = model(rows)
                assert f.mean.shape == (protocol.SAMPLES, len(rows))
                mean = f.mean.mean(0)
                std = (f.variance.mean(0) + f.mean.var(0) + model.likelihood.noise).sqrt()
                parts.append(torch.stack([mean, std, mean - 1.96 * std, mean + 1.96 * std]))
        assert torch.cat(parts, dim=1).cpu().isfinite().all()
        return protocol.PREDICTED

    protocol.serve(burst)


if __name__ == "__main__":
    main()
