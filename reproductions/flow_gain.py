"""2023, Table 1: what would give the DTGP its lead over the DGP on kin8nm and power?

    python reproductions/flow_gain.py DATA              the published part, about five core-hours
    python reproductions/flow_gain.py DATA --splits 20  every setting on that many splits

Both models start as the code of Salimbeni and Deisenroth does. First come the paper's 80,000 steps
at 2 to 5 layers, and then one change at a time to what the paper leaves open.
"""

from functools import partial

import common
import reparametrised

from deepwarp import DeepGPRegressor, flows

SETS, MODELS = ("kin8nm", "power"), ("DGP", "DTGP")
# Arguments for both models, and then for the DTGP alone.
CHANGES = {
    "none": ({}, {}),
    "annealed": ({"anneal": True}, {}),
    "a flow that starts bent": ({}, {"flow": flows.Arcsinh(height=1.0, width=1.0)}),
    "a flow after the last layer too": ({}, {"output_flow": "arcsinh"}),
}
PARAMETRISATIONS = {
    "one lengthscale": reparametrised.ONE_LENGTHSCALE,
    "q(u) not whitened": reparametrised.NOT_WHITENED,
}


def run(folder, change, steps, layers, set, split, model):
    both, of_dtgp = CHANGES.get(change, ({}, {}))
    own = both | (of_dtgp if model == "DTGP" else {"flow": None})
    regressor = DeepGPRegressor.from_paper(
        init="dsvi", n_layers=layers, max_iter=steps, random_state=split, **own
    )
    data = common.split(folder, set, split)
    if change in PARAMETRISATIONS:
        return reparametrised.fit_and_score(regressor, PARAMETRISATIONS[change], *data)
    scores = common.fit_and_score(regressor, *data)
    return {"nll": scores["nll"], "elbo": scores["elbo"]}


def tasks(splits):
    settings = [("none", 80_000, 2, splits or 3)]
    settings += [(change, 20_000, 2, splits or 2) for change in CHANGES | PARAMETRISATIONS]
    settings += [("none", 80_000, layers, splits or 2) for layers in (3, 4, 5)]
    return [
        {"change": change, "steps": steps, "layers": layers, "set": name, "split": k, "model": m}
        for change, steps, layers, count in settings
        for k in range(count)
        for name in SETS
        for m in MODELS
    ]


def table(results):
    keys = ["steps", "layers", "change", "set"]
    pairs = results.pivot(index=[*keys, "split"], columns="model", values="nll")
    pairs["DTGP minus DGP"] = (pairs["DTGP"] - pairs["DGP"]).map("{:+.3f}".format)
    summary = pairs.groupby(keys).agg({"DGP": "mean", "DTGP": "mean", "DTGP minus DGP": ", ".join})
    return summary.round(3)


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--splits", type=int)
    options = parser.parse_args()
    path = common.RESULTS / "flow_gain.csv"
    rows = common.run_missing(partial(run, options.data), tasks(options.splits), path, options.jobs)
    print(common.markdown(table(rows)))
