"""The same for `DeepGPLVM`: python deepwarp_structure.py VIEWS.npz TASK OUT.npz"""

import sys

import numpy as np

from deepwarp import DeepGPLVM

views = dict(np.load(sys.argv[1]))
model = DeepGPLVM(random_state=0).fit(views)
np.savez(
    sys.argv[3], latents=model.embedding_, **(model.impute(views) if sys.argv[2] == "fill" else {})
)
