"""MOFA on the views in a file: python mofa_structure.py VIEWS.npz FACTORS OUT.npz"""

import sys

import numpy as np
from mofapy2.run.entry_point import entry_point

views = list(np.load(sys.argv[1]).values())
centres, scales = ([f(view, axis=0) for view in views] for f in (np.nanmean, np.nanstd))
mofa = entry_point()
mofa.set_data_options(scale_views=False)
scaled = [
    [(view - c) / np.where(s > 0, s, 1)] for view, c, s in zip(views, centres, scales, strict=True)
]
mofa.set_data_matrix(scaled, likelihoods=["gaussian"] * len(views))
mofa.set_model_options(factors=int(sys.argv[2]), spikeslab_weights=True, ard_weights=True)
mofa.set_train_options(seed=0, quiet=True)
mofa.build()
mofa.run()
z, weights = mofa.model.nodes["Z"].getExpectation(), mofa.model.nodes["W"].getExpectation()
fitted = [z @ w.T * s + c for w, c, s in zip(weights, centres, scales, strict=True)]
sizes = np.sqrt(sum(np.sum(w**2, axis=0) for w in weights))
np.savez(sys.argv[3], latents=z, sizes=sizes, fitted=np.hstack(fitted))
