"""The oil flow data with every default: do rows of one flow regime end up together?"""

import matplotlib.pyplot as plt
import numpy as np
from common import IMAGES, parser
from latent_common import labelled, neighbour_errors

from deepwarp import DeepGPLVM, plot

if __name__ == "__main__":
    folder = parser(__doc__).parse_args().data
    (y, labels), (y_test, test_labels) = (
        labelled(folder, f"oil/{name}.csv") for name in ("oil", "oil_test")
    )
    hidden = np.random.default_rng(0).random(y_test.shape) < 0.3
    for seed in (2, 1, 0):
        model = DeepGPLVM(random_state=seed).fit(y)
        errors = neighbour_errors(model.embedding_, labels)
        new = neighbour_errors(model.embedding_, labels, model.transform(y_test), test_labels)
        filled, std = model.impute(np.where(hidden, np.nan, y_test), return_std=True)
        covered = np.mean((np.abs(filled - y_test) < 1.96 * std)[hidden])
        print(
            f"seed {seed}: bound {model.lower_bound_:.0f}, {model.layers_[0].n_active} active, "
            f"{errors} errors, {new} on the test rows, {covered:.1%} of hidden cells covered"
        )
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    plot.relevance(model, axes=left)
    plot.latent_space(model, labels, ax=right)
    figure.savefig(IMAGES / "oil.png", dpi=90)
