"""The fits that are frozen, and the questions that are asked of them. Public names only."""

import numpy as np
import pandas as pd
from commands import run
from fits import FITS, unfitted
from helpers import Cubic, sheet, wave
from sklearn.base import is_classifier, is_regressor

from deepwarp import CollapsedDeepGPRegressor, DeepGPClassifier, DeepGPLVM, DeepGPRegressor, load
from deepwarp import kernels as k

CUSTOM = [Cubic]
X, Y = (a.round(3) for a in wave(40))
SHEET = sheet(24)[1][:, 3:9].round(3)
READS = {"rna": np.exp(3 + SHEET).round(), "assay": np.where(SHEET > 0.7, np.nan, SHEET)}
NOTES = pd.DataFrame({"batch": list("abc") * 8, "dose": np.linspace(0, 1, 24)})
SPECTRA = (np.hstack([X, SHEET[np.arange(40) % 24]]) * 0.1 + 5 * X[::-1, :1]).round(3)
WILD = np.arange(40) % 7 == 0
TINY = {"n_inducing": 4, "max_iter": 50, "batch_size": 16, "random_state": 0}
FEW = TINY | {"n_predict_samples": 8}
LATENT = {"n_inducing": 6, "n_init": 1, "max_iter": 60, "random_state": 0}


class Command:
    """A fit by the command, for what Python has no argument for."""

    def __init__(self, options):
        self.options = options

    def fit(self, table):
        run(f"fit {table} {self.options} --holdout 0 --force -o {table}.dw")
        return load(f"{table}.dw")


def mixed(n_rows=80):
    """Every kind of column: one with gaps, one of many levels, and one that is left out."""
    rows = np.arange(n_rows)
    days = pd.date_range("2022-01-01 06:00", periods=n_rows, freq="180h")
    return pd.DataFrame(
        {
            "dose": np.where(rows % 9 == 0, -999, np.sin(rows).round(3)),
            "day": days.strftime("%Y-%m-%d %H:%M"),
            "wet": np.where(rows % 3 == 0, "yes", "no"),
            "site": np.array(["north", "south", "east"])[rows // 2 % 3],
            "lot": [f"lot {row % 34}" for row in rows],
            "note": [f"n{row}" for row in rows],
        }
    )


def surcharged():
    x, y = (a.round(3) for a in wave(160))
    return x, y + 2.0 * (np.arange(160) % 9 == 0)


def models(folder):
    """By name: an estimator, what it is fitted to, and new rows."""
    frame, few = mixed(), mixed(24).drop(columns="lot")
    target = pd.Series(np.sin(np.arange(80)).round(3) + (frame.wet == "yes"), name="gain")
    odd = frame[:4].assign(site=["west", "north", None, "east"])
    classes, new = np.array(["low", "mid", "top"])[np.digitize(Y, [-0.5, 0.5])], X[:4] + 0.1
    counts, times = np.round(np.exp(Y + 1)), np.linspace(0, 6, 24)
    outputs = pd.DataFrame({"a": Y, "b": np.where(X[:, 0] > 1, np.nan, Y**2)})
    np.savetxt(folder / "bare.csv", np.c_[X, Y], "%g", ",")
    every_kernel = (
        k.Periodic(columns=[0]) * k.RBF() + k.Linear() + k.Matern12() + k.White(0.01),
        k.RationalQuadratic() + k.Matern32(2.0) + k.Bias(),
    )
    every_flow = "arcsinh+sinh_arcsinh+steptanh+spline+inverse_boxcox+affine+softplus"
    views = {"a": range(3), "b": range(3, 6)}
    days = [f"{1 + row}/04/2024" for row in range(24)]
    written = pd.DataFrame({"Länge": [f"{a:.2f} m" for a in X[:24, 0]], "day": days, "y": Y[:24]})
    written.to_excel(folder / "book.xlsx", index=False)
    german = written.to_csv(index=False, sep=";").replace(".", ",")
    (folder / "german.csv").write_text(german, "cp1252")
    doubtful = pd.DataFrame({"Länge": ["0.5 m", "1"], "day": "03/04/2024", "y": 0.5})
    cells, dear = np.random.default_rng(0).random((80, 4)).round(3), np.arange(24) % 4 == 0
    study = pd.DataFrame({"x": X[:, 1], "lot": np.arange(40) % 8})
    study[["x"]].assign(y=np.exp(Y), seen=~WILD).to_csv(folder / "times.csv", index=False)
    daily = pd.date_range("2024", periods=80, freq="2D")
    survey = pd.DataFrame(cells[:, :3] * [5, 5, 360], columns=["lon", "lat", "wind"])
    recurring = np.r_[:80, :30, :10]
    return {
        "default": (DeepGPRegressor(random_state=0), (X, Y), new),
        "columns": (
            DeepGPRegressor(width=2, n_members=2, exact_gp=True, missing_values=[-999], **FEW),
            (frame, target),
            odd,
        ),
        "flows": (
            DeepGPRegressor(kernel=every_kernel, flow=every_flow, output_flow="exp", **FEW),
            (X, np.exp(Y)),
            new,
        ),
        "warp": (
            DeepGPRegressor(width=1, flow_type="input", target_warp="log+affine", **FEW),
            (X, np.exp(Y)),
            new,
        ),
        "custom": (
            DeepGPRegressor(width=1, flow=Cubic(), flow_type="bayesian", **FEW),
            (X, Y),
            new,
        ),
        "poisson": (DeepGPRegressor(n_layers=1, likelihood="poisson", **FEW), (X, counts), new),
        "negative-binomial": (
            DeepGPRegressor(n_layers=1, likelihood="negative_binomial", **FEW),
            (X, counts),
            new,
        ),
        "outputs": (DeepGPRegressor(n_layers=1, **FEW), (X, outputs), new),
        "unlike-outputs": (
            DeepGPRegressor(
                n_layers=1,
                likelihood={"n": "poisson"},
                target_warp={"size": "log"},
                target_bounds={"a": (-1, None)},
                **FEW,
            ),
            (X, pd.DataFrame({"a": np.maximum(Y, -1), "n": counts, "size": np.exp(Y)})),
            new,
        ),
        "simulator-outputs": (
            DeepGPRegressor(
                n_layers=1, noise=0, n_members=1, exact_gp=True, max_iter=50, random_state=0
            ),
            (X[:12], pd.DataFrame({"a": X[:12, 0] ** 2, "b": np.sin(X[:12, 1])})),
            new,
        ),
        "views": (
            DeepGPRegressor(input_warp={0: "log", 1: "rank"}),
            (np.exp(X), np.exp(Y)),
            np.exp(new),
        ),
        "given-kernel": (
            DeepGPRegressor(kernel=sum(every_kernel, k.Matern52(columns=["site"])), effort="fast"),
            (few.drop(columns=["dose", "note"]), target[:24]),
            odd,
        ),
        "cycle": (
            DeepGPRegressor(n_members=0),
            (X[:, :1], np.sin(9 * X[:, 0]) + Y / 9),
            new[:, :1],
        ),
        "spectra": (
            DeepGPRegressor(n_members=0),
            (SPECTRA, np.sin(2 * (X[:, 0] - X[:, 1]) / 3)),
            SPECTRA[:2] + 0.1,
        ),
        "neighbours": (
            DeepGPRegressor(exact_gp="neighbours", n_members=0, missing_values=[-999]),
            (frame, target),
            odd,
        ),
        "untried-levels": (
            DeepGPRegressor(n_members=0, missing_values=[-999]),
            (
                frame.astype({"site": pd.CategoricalDtype(["west", "north", "south", "east"])}),
                target,
            ),
            odd,
        ),
        "dialect": (DeepGPRegressor(n_members=0), (folder / "german.csv", "y"), doubtful),
        "dialect-sheet": (DeepGPRegressor(n_members=0), (folder / "book.xlsx", "y"), doubtful),
        "dialect-latent": (DeepGPLVM(2, **LATENT), (written,), doubtful),
        "piled": (DeepGPRegressor(n_members=0), (X, np.maximum(Y, -0.5)), new),
        "controls": (
            DeepGPRegressor(n_members=0),
            (np.c_[X[:, 0].clip(-1), X[:, 1]], np.where(X[:, 0] < -1, 0, np.exp(2 * Y))),
            np.r_[new, [[-1, 0], [40, 40]]],
        ),
        "diverged": (DeepGPRegressor(n_members=0), (X, Y + WILD * 100 * np.arange(1, 41)), new),
        "surcharged": (DeepGPRegressor(n_members=0), surcharged(), new),
        "borrowing": (
            DeepGPRegressor(n_members=0),
            (X, pd.DataFrame({"a": Y, "b": np.where(np.arange(40) < 9, 2 * Y, np.nan)})),
            new,
        ),
        "exact-counts": (DeepGPRegressor(likelihood="negative_binomial"), (X, counts), new),
        "exact-classes": (DeepGPClassifier(), (X, classes), new),
        "hidden-layer": (
            DeepGPRegressor(),
            (cells[:, :2], (cells[:, 0] + cells[:, 1] ** 2 > 0.8) + cells[:, 1] + cells[:, 2] / 20),
            cells[:4, 2:],
        ),
        "cokriging": (
            DeepGPRegressor(noise=0),
            (np.c_[times, dear], np.sin(2 * times) * (1 + 2 * dear) + dear * times),
            [[1.1, 1], [4.1, 0]],
        ),
        "thresholds": (
            DeepGPRegressor(),
            (cells, (cells > 0.45) @ [1, -1, 0.7, 0.5] + cells[::-1, 0] / 5),
            cells[:4] + 0.1,
        ),
        "forest": (
            DeepGPClassifier(),
            (cells, np.where(cells[:, 0] > 0.6, 2, (cells[:, 1] > 0.3) & (cells[:, 2] < 0.7))),
            cells[:4] + 0.1,
        ),
        "recurring": (
            DeepGPClassifier(),
            (
                cells[recurring],
                ((cells[:, 0] > 0.4) & (cells[:, 1] < 0.7) ^ WILD.repeat(2))[recurring],
            ),
            np.r_[cells[:2], cells[:4] + 0.1],
        ),
        "groups": (
            DeepGPRegressor(groups="lot", monotone={"x": "increasing"}, n_members=0),
            (study, X[:, 1] + study["lot"] % 3 + Y / 9),
            study[:4].assign(lot=[0, 1, 99, None]),
        ),
        "exposure": (
            DeepGPRegressor(exposure="lot", groups=None, n_members=0),
            (study.assign(lot=study["lot"] + 1), counts),
            study[:4],
        ),
        "series": (
            DeepGPRegressor(groups="site", n_members=0),
            (frame[["site"]].assign(day=daily), np.arange(80) / 20 + target),
            odd[["site"]].assign(day=daily[:4] + pd.Timedelta(days=170)),
        ),
        "globe": (
            DeepGPRegressor(input_warp={"wind": 360}, n_members=0),
            (survey, np.sin(9 * (cells[:, 0] - cells[:, 1])) + cells[:, 3] / 5),
            survey[:4] + 0.1,
        ),
        "ordered": (DeepGPClassifier(order=["top", "mid", "low"]), (X, classes), new),
        "event": (Command("--target y --event seen"), (folder / "times.csv",), study[["x"]][:4]),
        "no-header": (
            DeepGPRegressor(n_layers=1, likelihood="student_t", **FEW),
            (folder / "bare.csv", "3"),
            pd.DataFrame(new, columns=["1", "2"]),
        ),
        "surrogate": (
            DeepGPRegressor(
                noise=np.where(X[:, 0] > 0, 0.1, 0.05),
                target_bounds=(-1, None),
                n_members=1,
                exact_gp=True,
                **FEW,
            ),
            (X, np.maximum(Y, -1)),
            new,
        ),
        "classes": (DeepGPClassifier(**TINY), (X, classes), new),
        "classes-by-flows": (
            DeepGPClassifier(n_layers=1, last_layer="flows", **TINY),
            (X, np.digitize(Y, [-0.5, 0.5])),
            new,
        ),
        "collapsed": (
            CollapsedDeepGPRegressor(2, n_predict_samples=8, **LATENT),
            (X, outputs),
            new,
        ),
        "latent-time": (
            DeepGPLVM((2, 2), kernel=("rbf+bias+white", "rbf+linear"), views=views, **LATENT),
            (SHEET, {"times": times, "sequences": np.repeat(["one", "two"], 12)}),
            SHEET[:2],
        ),
        "latent-categories": (
            DeepGPLVM(2, missing_values=[-999], **LATENT),
            ({"sheet": few, "assay": pd.DataFrame(SHEET).add_prefix("c")},),
            {"sheet": few[:2]},
        ),
        "latent-counts": (
            DeepGPLVM(2, counts=["rna"], **LATENT),
            (READS, {"covariates": NOTES}),
            {name: view[:2] for name, view in READS.items()},
        ),
        "latent-encoder": (
            DeepGPLVM(2, batch_size=8, **LATENT),
            (np.where(SHEET > 0.7, np.nan, SHEET),),
            SHEET[:2],
        ),
    }


def checkpoints():
    """By name: an estimator, what it is fitted to, and the stages that are cut off halfway."""
    rounded = {
        name: [a.round(3) if a.dtype == float else a for a in FITS[name][2]] for name in FITS
    }
    blend = {"likelihood": "auto", "exact_gp": True}
    surrogate = DeepGPRegressor(noise=0, n_members=1, n_inducing=8, exact_gp=True, max_iter=200)
    return {
        "blend": (unfitted("regressor", **blend), rounded["regressor"], ["member-0"]),
        "surrogate": (
            surrogate.set_params(random_state=0),
            [a.round(3) for a in wave(30, noise=0)],
            ["member-0"],
        ),
        "classifier": (unfitted("classifier"), rounded["classifier"], ["member-0"]),
        "collapsed": (unfitted("collapsed"), rounded["collapsed"], ["restart-0.stage-1"]),
        "latent": (unfitted("lvm", n_init="auto"), rounded["lvm"], ["restart-0.stage-1"]),
        "latent-time": (
            DeepGPLVM(2, **LATENT),
            [SHEET, {"times": np.linspace(0, 6, 24)}],
            ["restart-0.stage-1"],
        ),
        "minibatch": (unfitted("minibatch", n_init="auto"), rounded["minibatch"], []),
    }


def fitted(model, data):
    """A dict after the table holds keywords."""
    named = data[-1] if len(data) == 2 and isinstance(data[-1], dict) else {}
    return model.fit(*data[: len(data) - bool(named)], **named)


def answers(model, rows):
    found = {"lower_bound": model.lower_bound_}
    if is_classifier(model):
        return found | {"probabilities": model.predict_proba(rows)}
    if is_regressor(model):
        dist = model.predict_dist(rows)
        return found | {"moments": [dist.mean(), dist.std()], "interval": dist.interval(0.9)}
    known = {"covariates": NOTES[:2]} if getattr(model, "counts", None) else {}
    found |= {"relevance": model.layers_[0].relevance, "transform": model.transform(rows, **known)}
    found["decoded"] = model.inverse_transform(model.embedding_[:2], return_std=True)
    if len(model.layers_) > 1:
        found["forecast"] = model.forecast([2.5, 7], sequence="two", return_std=True)
    return found


def results(models):
    """One of each kind of object that the library hands back."""
    regressor, latent = models["columns"], models["latent-categories"]
    return {
        "regressor": regressor,
        "classifier": models["classes"],
        "collapsed": models["collapsed"],
        "latent": latent,
        "latent.layers_[0]": latent.layers_[0],
        "distribution": regressor.predict_dist(mixed(2)),
        "functions": regressor.sample_functions(1),
    }
