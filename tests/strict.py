"""A pytest plugin, loaded before deepwarp is: no silent broadcast or cast, and checked shapes."""

import os

# Through the environment, so that they hold in every thread and in the processes that tests start.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_NUMPY_DTYPE_PROMOTION"] = "strict"

import jaxtyping
import shapes

jaxtyping.install_import_hook(shapes.MODULES, "shapes.checked")
