"""Small studies whose truth is known."""

import numpy as np
import pandas as pd


def repeated(n_subjects=16, n_days=6, seed=0, level=2.0, slope=0.3, noise=0.4):
    """Random levels and slopes about a line. Half of the subjects are treated, which adds 3."""
    rng, subject = np.random.default_rng(seed), np.arange(n_subjects).repeat(n_days)
    day = np.tile(np.arange(n_days), n_subjects)
    x = pd.DataFrame({"day": day, "treated": subject % 2, "subject": 300 + 3 * subject})
    levels, slopes = rng.normal(0, [[level], [slope]], (2, n_subjects))[:, subject]
    y = 20 + day + 3 * x["treated"] + levels + slopes * day + rng.normal(0, noise, len(x))
    return x, y.rename("weight")


def logistic(dose):
    return 0.5 + 7.5 / (1 + (np.asarray(dose) / 3) ** 2.5)


def dilutions(seed=0, noise=0.3):
    dose = np.append(0, 0.5 * 2.0 ** np.arange(7)).repeat(3)
    y = logistic(dose) + np.random.default_rng(seed).normal(0, noise, len(dose))
    return pd.DataFrame({"dose": dose}), pd.Series(y, name="length")


def claims(n=80, seed=0):
    """Counts at the rate exp(age / 40 - 1) for each year."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"age": rng.uniform(20, 70, n), "years": rng.lognormal(1, 1, n)})
    return x, pd.Series(rng.poisson(x["years"] * np.exp(x["age"] / 40 - 1)), name="claims")


def follow_up(n=160, seed=0):
    """Log-normal times with the median exp(2 + risk), and whether follow-up ended first."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"risk": rng.uniform(-1, 1, n)})
    time, end = rng.lognormal(2 + x["risk"], 0.5), rng.uniform(1, 15, n)
    return x, pd.Series(np.minimum(time, end).round(3), name="days"), time > end


def grades(n=200, seed=0):
    """A probit model with the slope 1.5, and cut points at -1, 0.8 and 1.4."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"t": rng.uniform(-2, 2, n), "other": rng.normal(size=n)})
    rank = np.digitize(1.5 * x["t"] + rng.normal(size=n), [-1, 0.8, 1.4])
    return x, pd.Series(np.array(GRADES)[rank], name="grade")


GRADES = ["poor", "fair", "good", "best"]
