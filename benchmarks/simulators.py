"""Deterministic test functions on the unit cube: by name, the function, its inputs and its runs."""

import numpy as np
from scipy.stats import qmc


def branin(u):
    a, b = 15 * u[:, 0] - 5, 15 * u[:, 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def borehole(u):
    low = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855]
    high = [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]
    well, reach, t_up, h_up, t_low, h_low, length, k = (low + u * np.subtract(high, low)).T
    log = np.log(reach / well)
    resistance = log * (1 + 2 * length * t_up / (log * well**2 * k) + t_up / t_low)
    return 2 * np.pi * t_up * (h_up - h_low) / resistance


def xiong(u):
    """Fast on the left and slow on the right (Xiong et al. 2007)."""
    t = u[:, 0] - 0.9
    return np.sin(30 * t**4) * np.cos(2 * t) + t / 2


def gramacy(u):
    """A hill and a pit in the corner of a plain (Gramacy and Lee 2008)."""
    x = 8 * u - 2
    return x[:, 0] * np.exp(-np.sum(x**2, axis=1))


def cliff(u):
    """A slope that runs down to a curved jump, at whose foot the minimum lies."""
    beyond = u[:, 0] + 0.2 * np.sin(4 * u[:, 1]) > 0.7
    return (u[:, 0] - 0.8) ** 2 + (u[:, 1] - 0.35) ** 2 + 0.8 * beyond


def franke(u):
    a, b = 9 * u.T
    hills = 0.75 * np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
    hills += 0.75 * np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
    hills += 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
    return hills - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)


def friedman(u):
    wave = 10 * np.sin(np.pi * u[:, 0] * u[:, 1])
    return wave + 20 * (u[:, 2] - 0.5) ** 2 + 10 * u[:, 3] + 5 * u[:, 4]


def higdon(u):
    t = 20 * u[:, 0]
    return np.where(t < 9.6, np.sin(np.pi * t / 5) + 0.2 * np.cos(4 * np.pi * t / 5), t / 10 - 1)


def disc(u):
    return 1.0 * (np.sum((u[:, :2] - 0.3) ** 2, axis=1) < 0.2) + 0.4 * np.sin(3 * u[:, -1])


def spike(u):
    return np.exp(-40 * np.sum((u - [0.7, 0.3]) ** 2, axis=1)) + 0.1 * u[:, 0]


SCORED = {
    "branin": (branin, 2, 30),
    "borehole": (borehole, 8, 50),
    "xiong": (xiong, 1, 30),
    "gramacy": (gramacy, 2, 60),
    "cliff": (cliff, 2, 100),
}
# The defaults for known noise were tuned on these.
TUNING = {
    "franke": (franke, 2, 40),
    "friedman": (friedman, 5, 50),
    "higdon": (higdon, 1, 30),
    "disc": (disc, 3, 64),
    "spike": (spike, 2, 50),
}


def design(n_rows, n_inputs, seed):
    return qmc.LatinHypercube(n_inputs, rng=seed).random(n_rows)
