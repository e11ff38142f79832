"""Every name on disk, and what each field holds.

This is the format, and no description of the code. A part may be added, and so may a field that
is `Later`. Any other change needs a migration.
"""

from deepwarp.persistence.values import (
    Anything,
    Array,
    ByName,
    Kind,
    Labels,
    Later,
    Part,
    Plain,
    Record,
    Several,
)

Fields = dict[str, Kind]

NULL, FLAG, TEXT = Plain((type(None),)), Plain((bool,)), Plain((str,))
WHOLE, NUMBER = Plain((int,)), Plain((int, float))
SCALAR, VECTOR, MATRIX, STACK = Array("f", 0) | NUMBER, Array("f", 1), Array("f", 2), Array("f", 3)
FLOATS, POSITIONS, TEXTS = Array("f") | NUMBER, Array("i", 1), Several(TEXT)


def _part(*names: str) -> Part:
    return Part(names)


POSITIVE, LAYER, SCALING = _part("Positive"), _part("Layer"), _part("Scaling")
DEEP_GP, DRAWS, NORMALS = _part("DeepGP"), _part("Draws"), _part("Normals")

_KERNEL_NAMES = ("RBF", "Matern12", "Matern32", "Matern52", "RationalQuadratic", "Periodic")
KERNEL = Part((*_KERNEL_NAMES, "Linear", "Bias", "White", "Sum", "Product"), custom=True)
_ARD: Fields = {
    "lengthscale": POSITIVE | NULL,
    "variance": POSITIVE,
    "columns": Several(WHOLE) | NULL,
}
_KERNELS: dict[str, Fields] = {
    "RBF": _ARD,
    "Matern12": _ARD,
    "Matern32": _ARD,
    "Matern52": _ARD,
    "RationalQuadratic": _ARD | {"alpha": POSITIVE},
    "Periodic": _ARD | {"period": POSITIVE},
    "Linear": _ARD,
    "Bias": {"variance": POSITIVE},
    "White": {"variance": POSITIVE},
    "Sum": {"left": KERNEL, "right": KERNEL},
    "Product": {"left": KERNEL, "right": KERNEL},
}

_FLOW_NAMES = ("Affine", "Arcsinh", "SinhArcsinh", "StepTanh", "BoxCox", "Softplus", "Exp")
FLOW = Part((*_FLOW_NAMES, "Spline", "Compose", "Inverse"), custom=True)
_NETWORK = _part("PointNetwork", "BayesianNetwork", "DropoutNetwork")
_WEIGHTS = Several(MATRIX, 2)
_FLOWS: dict[str, Fields] = {
    "Affine": {"scale": POSITIVE, "shift": FLOATS},
    "Arcsinh": {"shift": FLOATS, "height": POSITIVE, "centre": FLOATS, "width": POSITIVE},
    "SinhArcsinh": {"skew": FLOATS, "tail": POSITIVE},
    "StepTanh": {"shift": FLOATS, "height": POSITIVE, "centre": FLOATS, "width": POSITIVE},
    "BoxCox": {"power": POSITIVE, "offset": POSITIVE},
    "Softplus": {},
    "Exp": {},
    "Spline": {"widths": FLOATS, "heights": FLOATS, "slopes": POSITIVE, "bound": NUMBER},
    "Compose": {"flows": Several(FLOW)},
    "Inverse": {"flow": FLOW},
    "LayerFlow": {"units": FLOW, "network": _NETWORK | NULL, "width": WHOLE},
    "PointNetwork": {"mean": _WEIGHTS},
    "BayesianNetwork": {"mean": _WEIGHTS, "std": Several(POSITIVE, 2), "gain": POSITIVE},
    "DropoutNetwork": {"mean": _WEIGHTS, "rate": NUMBER},
}

_NOISE_NAMES = ("Gaussian", "StudentT", "Known", "Heteroscedastic", "Poisson", "NegativeBinomial")
_OF_OUTPUTS = _part(*_NOISE_NAMES, "Warped")
_LIKELIHOODS: dict[str, Fields] = {
    "Gaussian": {"variance": POSITIVE},
    "StudentT": {"variance": POSITIVE, "spare_df": POSITIVE},
    "Known": {"variance": FLOATS},
    "Heteroscedastic": {"noise": _part("Gaussian", "StudentT"), "layer": LAYER | NULL},
    "Outputs": {"noise": _OF_OUTPUTS | _part("PerOutput"), "mixing": MATRIX},
    "PerOutput": {"parts": Several(_OF_OUTPUTS), "columns": Several(Several(WHOLE))},
    "Warped": {"noise": _part(*_NOISE_NAMES), "warp": FLOW},
    "Poisson": {"offset": FLOATS},
    "NegativeBinomial": {"offset": FLOATS, "spare": POSITIVE},
    "Softmax": {"bias": VECTOR},
}
LIKELIHOOD = _part(*_LIKELIHOODS)

_ROWS: Fields = {"x": MATRIX, "y": VECTOR, "noise": VECTOR}
_MODEL_OF_2023: dict[str, Fields] = {
    "Positive": {"log": FLOATS},
    "Layer": {
        "kernel": KERNEL,
        "inducing": MATRIX,
        "q_mean": MATRIX,
        "q_root": STACK,
        "skip": MATRIX | NULL,
        "jitter": NUMBER,
    },
    "DeepGP": {
        "layers": Several(LAYER),
        "flows": Several(_part("LayerFlow") | NULL),
        "likelihood": LIKELIHOOD,
        "target_warp": FLOW | NULL,
    },
    "Draws": {"hidden": STACK, "weights": MATRIX},
    "ExactPosterior": {"kernel": KERNEL, "likelihood": LIKELIHOOD} | _ROWS,
    "Conditioned": {"model": DEEP_GP} | _ROWS,
}

_INPUT_FLOWS = Several(_part("Logged", "Ranked", "Rotated", "Cycled", "Embedded", "WithIndicator"))
_EXACT: dict[str, Fields] = {
    "Logged": {"columns": POSITIONS}
    | dict.fromkeys(("origin", "width", "centre", "scale"), VECTOR),
    "Ranked": {"columns": POSITIONS, "knots": MATRIX, "scores": MATRIX},
    "Rotated": {"columns": POSITIONS, "directions": MATRIX},
    "Cycled": {"column": WHOLE, "frequency": NUMBER},
    "Embedded": {"columns": POSITIONS, "origin": NUMBER, "step": NUMBER, "places": MATRIX},
    "WithIndicator": {"columns": POSITIONS, "values": VECTOR},
    "PowerWarp": dict.fromkeys(("origin", "power", "offset", "low", "high"), NUMBER),
    "Standardised": {"warp": FLOW | _part("PowerWarp") | NULL, "centre": NUMBER, "scale": NUMBER},
    "SumOfParts": {
        "smoothness": TEXT,
        "owner": POSITIONS,
        "curved": Array("b", 1),
        "log": VECTOR,
        "levels": Several(Several(WHOLE, 2)),
    },
    "Spread": {"centres": MATRIX, "width": NUMBER, "tested": NUMBER}
    | dict.fromkeys(("coefficients", "scales", "shares"), VECTOR),
    "OnAllRows": _ROWS
    | {
        "flows": _INPUT_FLOWS,
        "kernel": _part("SumOfParts"),
        "uncertainty": MATRIX,
        "spread": _part("Spread"),
        "learns_noise": FLAG,
        "shared": _part("Shared") | NULL,
    },
    "RangePrior": dict.fromkeys(("low", "high", "scale", "max_variance"), NUMBER),
    "Outliers": dict.fromkeys(("share", "mean", "variance"), NUMBER),
    "Shared": {"inducing": MATRIX, "beta": VECTOR, "spread": MATRIX, "n_neighbours": WHOLE},
}

_LEVELS = Several(Several(_part("Link")))
_MODEL_OF_2013: dict[str, Fields] = {
    "Link": {"layer": LAYER, "amplitude": SCALAR, "noise": VECTOR, "outputs": POSITIONS},
    "Normals": {"mean": MATRIX, "variance": MATRIX},
    "Dynamics": {"kernel": KERNEL, "sites": NORMALS, "times": VECTOR, "sequences": Array("if", 1)},
    "Clock": {"origin": NUMBER, "dates": FLAG, "names": TEXTS},
    "View": {"name": TEXT, "columns": POSITIONS, "labels": TEXTS | NULL},
    "Encoder": {"hidden": Several(MATRIX), "readouts": Several(MATRIX), "gapped": Several(WHOLE)},
    "Embedding": {
        "levels": _LEVELS,
        "anchors": Several(NORMALS),
        "units": Several(VECTOR),
        "scaling": SCALING,
        "views": Several(_part("View")),
        "dynamics": _part("Dynamics") | NULL,
        "clock": _part("Clock") | NULL,
        "encoder": Later(_part("Encoder") | NULL),
        "precedents": Later(_part("Precedents") | NULL),
        "adjustment": Later(_part("Adjustment") | NULL),
    },
    "Adjustment": {
        "counts": Several(_part("Counts")),
        "covariates": Several(_part("Covariate")),
        "effects": MATRIX | NULL,
    },
    "Counts": {"columns": POSITIONS, "typical": VECTOR, "centre": VECTOR},
    "Covariate": {"name": TEXT, "levels": TEXTS, "knots": VECTOR, "mean": VECTOR},
    "Precedents": {
        "values": MATRIX,
        "known": Array("b", 2),
        "anchors": POSITIONS,
        "design": MATRIX,
    },
    "LatentLayer": {
        "mean": MATRIX,
        "variance": MATRIX,
        "groups": TEXTS,
        "outputs": Several(POSITIONS),
        "weights": MATRIX,
        "relevance": MATRIX,
        "snr": VECTOR,
        "variance_explained": MATRIX,
        "variance_explained_by_output": MATRIX,
        "output_names": TEXTS,
    },
}

_COLUMNS: dict[str, Fields] = {
    "Numeric": {},
    "Boolean": {},
    "Dated": {"cycles": TEXTS},
    "Categorical": {
        "levels": TEXTS,
        "means": MATRIX | NULL,
        "numbered": Later(FLAG, False),
        "untried": Later(TEXTS, []),
    },
    "Ignored": {"reason": TEXT},
}
_DIALECT = Later(_part("Dialect") | NULL)
_TABLES: dict[str, Fields] = {
    "Scaling": {"centre": FLOATS, "scale": FLOATS},
    "Gaps": {
        "donors": MATRIX,
        "known": Array("b", 2),
        "scaling": SCALING,
        "owner": POSITIONS,
        "counts": POSITIONS,
    },
    "Encoding": {
        "names": TEXTS,
        "columns": Several(_part(*_COLUMNS)),
        "low": VECTOR,
        "high": VECTOR,
        "gaps": _part("Gaps") | NULL,
        "dialect": _DIALECT,
    },
    "Dialect": dict.fromkeys(("encoding", "separator", "sheet", "decimal"), TEXT | NULL)
    | dict.fromkeys(("units", "date_orders"), Several(Several(TEXT, 2)))
    | {"percent_as_fraction": Later(FLAG, True)},
}

_MAPPINGS = Several(Several(_part("Mapping")))
_IN_TRAINING: dict[str, Fields] = {
    "Exact": {"kernel": KERNEL, "likelihood": LIKELIHOOD, "weight": POSITIVE},
    "Mapping": {"kernel": KERNEL, "inducing": MATRIX, "noise": POSITIVE},
    "Latents": {"mean": MATRIX, "variance": POSITIVE},
    "Hierarchy": {
        "mappings": _MAPPINGS,
        "latents": Several(_part("Latents")),
        "time_kernel": KERNEL | NULL,
    },
    "Inducing": {"mean": STACK, "root": STACK},
    "Amortised": {
        "mappings": _MAPPINGS,
        "inducing": Several(Several(Several(_part("Inducing")))),
        "encoder": _part("Encoder"),
    },
}

_SINGLE = ("SparseGP", "ExactGP", "InterpolatingGP", "CollapsedGP")
_COMPOSITE = ("SideBySide", "Hurdle", "MixtureOfExperts", "Borrowing", "OneVsRest")
_POSTERIOR = _part(*_SINGLE, "TransformedGP", *_COMPOSITE)
_ENDS = Several(Several(NUMBER | NULL, 2)) | NULL
_POSTERIORS: dict[str, Fields] = {
    "SparseGP": {"model": DEEP_GP, "draws": DRAWS, "noise_draws": VECTOR | NULL},
    "ExactGP": {"model": _part("ExactPosterior"), "noise_draws": VECTOR | NULL},
    "InterpolatingGP": {"model": _part("Conditioned"), "draws": DRAWS},
    "CollapsedGP": {"levels": _LEVELS, "draws": Several(STACK)},
    "Member": {
        "posterior": _POSTERIOR,
        "weight": NUMBER,
        "left_out": NUMBER | NULL,
        "table": Later(STACK | NULL),
    },
    "Ensemble": {"members": Several(_part("Member"))},
    "SideBySide": {"outputs": Several(_part("Ensemble"))},
    "TransformedGP": {
        "model": _part("OnAllRows"),
        "target": _part("Standardised"),
        "noise": NUMBER,
        "counts": FLAG,
        "range_prior": Later(_part("RangePrior") | NULL),
        "outliers": Later(_part("Outliers") | NULL),
    },
    "Hurdle": {
        "gate": _part("Ensemble"),
        "rest": _part("Ensemble"),
        "value": NUMBER,
        "side": WHOLE,
        "leak": Later(NUMBER, 0.0),
    },
    "MixtureOfExperts": dict.fromkeys(("gate", "usual", "extreme"), _part("Ensemble"))
    | {"threshold": NUMBER, "side": WHOLE},
    "Borrowing": {
        "own": _part("Ensemble"),
        "auxiliaries": Several(_part("Ensemble")),
        "outputs": Several(WHOLE),
        "scaling": SCALING,
    },
    "OneVsRest": {"gates": Several(_part("Ensemble"))},
    "Units": {
        "x": SCALING,
        "y": SCALING,
        "bounds": _ENDS,
        "flows": Later(_INPUT_FLOWS, []),
        "piles": Later(_ENDS),
    },
    "Fitted": {
        "encoding": _part("Encoding"),
        "units": _part("Units"),
        "posterior": _part("Ensemble"),
        "runs": MATRIX,
        "fingerprints": POSITIONS,
        "unnamed_width": WHOLE | NULL,
    },
}

PARTS = _KERNELS | _FLOWS | _LIKELIHOODS | _MODEL_OF_2023 | _EXACT | _MODEL_OF_2013
PARTS |= _COLUMNS | _TABLES | _IN_TRAINING | _POSTERIORS

_TARGET_NAME, _SETTINGS = TEXT | TEXTS | NULL, ByName(Anything())
_ANY_FIT: Fields = {"lower_bound": NUMBER, "n_iter": WHOLE, "n_features_in": WHOLE}
_FIT_OF_2023: Fields = _ANY_FIT | {"training_curve": VECTOR, "target_name": _TARGET_NAME}
_FIT_OF_2013: Fields = _ANY_FIT | {
    "restart_bounds": VECTOR,
    "bic": NUMBER,
    "layers": Several(_part("LatentLayer")),
}
# By estimator, its attributes without their last underscore.
FITTED: dict[str, Fields] = {
    "DeepGPRegressor": _FIT_OF_2023 | {"precision": TEXT, "settings": _SETTINGS | NULL},
    "DeepGPClassifier": _FIT_OF_2023
    | {"settings": _SETTINGS, "classes": Array("fiub", 1) | Labels()},
    "CollapsedDeepGPRegressor": _FIT_OF_2013 | {"target_name": _TARGET_NAME},
    "DeepGPLVM": _FIT_OF_2013 | {"sample_ids": TEXTS | NULL},
}

# And what else it needs in order to predict.
STATE: dict[str, Fields] = {name: {"model": _part("Fitted")} for name in FITTED}
STATE["DeepGPLVM"] = {
    "posterior": _part("Embedding"),
    "encodings": ByName(_part("Encoding")),
    "dialect": _DIALECT,
}


def model_file(estimator: str) -> Fields:
    return STATE[estimator] | {
        "estimator": TEXT,
        "written_by": TEXT,
        "arguments": ByName(Anything()),
        "fitted": Record(FITTED[estimator]),
        "feature_names": TEXTS | NULL,
    }


_TRAINED = _part("DeepGP", "Exact", "Hierarchy", "Amortised")
_ANY_STAGE: Fields = {"model": _TRAINED, "curve": VECTOR}
_UNDER_ADAM: Fields = dict.fromkeys(("first_moment", "second_moment", "good"), _TRAINED)
_UNDER_ADAM |= dict.fromkeys(("count", "end", "steady_end", "good_step", "failures"), WHOLE)
_UNDER_LBFGS: Fields = {"n_rounds": WHOLE, "gain": NUMBER | NULL, "stuck": FLAG}
_FINISHED: Fields = {"value": NUMBER}
STAGE_FILE: Fields = {
    "progress": Record(_ANY_STAGE | _UNDER_ADAM)
    | Record(_ANY_STAGE | _UNDER_LBFGS)
    | Record(_ANY_STAGE | _FINISHED)
}
