"""`DeepGPLVM`, the latent deep GP as a scikit-learn transformer: its arguments and its fit."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from deepwarp.arguments import Auto, as_flag, is_auto
from deepwarp.arrays import Frame
from deepwarp.core.kernels import Kernel
from deepwarp.data.columns.expansion import (
    encode_tables,
    encode_views,
    infer_encodings,
    split_by_view,
)
from deepwarp.data.columns.views import is_multi_view, training_table
from deepwarp.data.files.dialect import Dialect
from deepwarp.data.files.paths import PathLike
from deepwarp.data.preprocessing import Checksums
from deepwarp.data.samples.adjustment import (
    SampleRows,
    count_views,
    design_matrix,
    fit_covariates,
    sample_sheet,
)
from deepwarp.data.samples.containers import densify
from deepwarp.data.validation import as_pandas, as_sentinels, warn_of_sentinels
from deepwarp.estimators.base import Devices, RandomState
from deepwarp.estimators.latent_model import LatentModel
from deepwarp.exceptions import warn, warn_of_unused
from deepwarp.inference.collapsed.configuration import LatentConfig, resolve_configuration
from deepwarp.inference.collapsed.fit import (
    PreparedTable,
    fit_embedding,
    prepare_table,
    require_memory,
)
from deepwarp.models.collapsed.priors import Timeline
from deepwarp.persistence.checkpoints import predates
from deepwarp.persistence.codec import checksum
from deepwarp.predictive.latent.times import time_kernel, training_times

_DIMS, _INDUCING = 10, 50
_MIN_SNR = 10.0
_MANY_ROWS, _BATCH = 5000, 256
# With few rows the bound has several optima, and each restart is cheap.
_MAX_RESTARTS, _RESTART_ROWS = 4, 400  # The second limits rows times restarts.


class DeepGPLVM(LatentModel):
    """A deep Gaussian process latent variable model: the hidden structure of a table.

    Give it raw units, with NaN for a missing cell: one table, or a dict with a table for each
    view. A table may be sparse, or an AnnData object. Layers count from the data, starting at 0.
    What "auto" chooses may improve between releases.

    Parameters
    ----------
    latent_dims : int or tuple, default="auto"
        The most dimensions of each latent layer. Those that the data do not need are switched off.
        A tuple, even of one layer, is trained for longer and with the paper's RBF next to the data.
    n_inducing : int or tuple, default="auto"
        Inducing points. A tuple has an entry a layer, which may have an entry a view or group.
    kernel : str, Kernel or tuple, default="auto"
        "rbf", "linear", "bias", "white", or a sum such as "rbf+linear". Tuples are as above.
    views : dict, "each" or None, default=None
        From a view's name to its columns, by position or name. Each view has its own ARD weights
        and noise. "each" makes every column a view.
    groups : tuple, "each" or None, default=None
        For each layer below the top, the sizes of the groups that get a mapping of their own.
    counts : bool or list of str, default=None
        The views that hold raw counts, or True for all. Library sizes are taken out, and answers
        come back as counts.
    scale : "column" or "view", default="column"
        Whether each column is scaled to variance 1, or a view's columns keep their proportions,
        as suits pixels or spectra.
    shared_noise : bool, default=True
        Whether a view's columns, once scaled, have one noise variance or one each.
    whiten : bool, default=False
        Whether latents are given in the units of their prior. Otherwise each dimension is shrunk
        by its ARD weight, so that distances between rows are those that the model sees.
    time_kernel : str or Kernel, default="auto"
        The prior over time, if `fit` is given times. Lengthscales and periods are in their unit.
    init : "gplvm" or "pca", default="auto"
        Whether a layer starts from the trained layers below it, or from their PCA start.
    n_init : int, default="auto"
        Starts. The one with the highest bound is kept. "auto" takes up to four for one layer of
        a small table.
    min_snr : float or None, default="auto"
        The signal-to-noise ratio above which upper layers are held, to keep them from collapsing.
    max_iter : int, default="auto"
        The most iterations of any one stage of training.
    batch_size : int or None, default="auto"
        Rows a step, with an encoder for their latents. None takes all rows, each with latents of
        its own. "auto" is None up to 5,000 rows and with times.
    missing_values : list, default=None
        Numbers or words that mark a missing cell, such as [-999]. NaN, None and "NA" always do.
    n_jobs : int, default=None
        How many restarts to fit at a time, through joblib. -1 takes every core.
    devices : int, "all" or None, default=None
        JAX devices to split the rows between. Processes that were launched together join in.
    checkpoint : path, default=None
        A folder that keeps the progress. The same fit goes on from there, to the same model.
    random_state : int, RandomState or None, default=None
        An integer makes the fit repeat.
    verbose : bool, default="auto"
        Whether to show a progress bar. "auto" shows it on a terminal and in a notebook.

    Attributes
    ----------
    embedding_ : ndarray of shape (rows, latent_dims[0])
        The training rows in the first latent layer.
    layers_ : tuple
        For each layer, its `mean`, `variance`, `relevance`, `n_active`, `snr` and more.
    lower_bound_ : float
        The bound on log p(Y), in the data's units and without any penalty.
    restart_bounds_ : ndarray of shape (n_init,)
        That of every restart, the highest first.
    bic_ : float
        The Bayesian information criterion, with the bound for the likelihood. Lower is better.
    sample_ids_ : tuple of str or None
        The rows' labels, if the views were data frames and have been joined on them.
    n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _name_on_disk = "DeepGPLVM"

    def __init__(
        self,
        latent_dims: int | tuple[int, ...] | Auto = "auto",
        *,
        n_inducing: object = "auto",
        kernel: object = "auto",
        views: object = None,
        groups: object = None,
        counts: bool | str | Sequence[str] | None = None,
        scale: str = "column",
        shared_noise: bool = True,
        whiten: bool = False,
        time_kernel: str | Kernel = "auto",
        init: str = "auto",
        n_init: int | Auto = "auto",
        min_snr: float | Auto | None = "auto",
        max_iter: int | Auto = "auto",
        batch_size: int | Auto | None = "auto",
        missing_values: object = None,
        n_jobs: int | None = None,
        devices: Devices = None,
        checkpoint: PathLike | None = None,
        random_state: RandomState = None,
        verbose: bool | Auto = "auto",
    ) -> None:
        self.latent_dims = latent_dims
        self.n_inducing = n_inducing
        self.kernel = kernel
        self.views = views
        self.groups = groups
        self.counts = counts
        self.scale = scale
        self.shared_noise = shared_noise
        self.whiten = whiten
        self.time_kernel = time_kernel
        self.init = init
        self.n_init = n_init
        self.min_snr = min_snr
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.missing_values = missing_values
        self.n_jobs = n_jobs
        self.devices = devices
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Frame,
        y: Frame = None,
        *,
        covariates: Frame = None,
        times: Frame = None,
        sequences: Frame = None,
    ) -> Self:
        """Learn from the table or views `X`; `y` is ignored. A fit that fails changes nothing.

        `covariates`, such as batch, sex or dose, have a row for each sample, and the latents hold
        what they leave. For an AnnData object they may name columns of `obs`. With `times`, the
        top layer is a GP over time, independent between `sequences`.
        """
        return self._fit_atomically(lambda draft: draft._fit(X, covariates, times, sequences))

    def fit_transform(
        self,
        X: Frame,
        y: Frame = None,
        *,
        covariates: Frame = None,
        times: Frame = None,
        sequences: Frame = None,
    ) -> Frame:
        """`fit`, and then `transform`."""
        self.fit(X, covariates=covariates, times=times, sequences=sequences)
        return self.embedding_.copy() if times is None else self.transform(X, covariates=covariates)

    def _fit(self, data: Frame, covariates: Frame, times: Frame, sequences: Frame) -> None:
        context, digest = self._context()
        table, whiten = self._take_in(data, covariates), as_flag(self.whiten, "whiten")
        config, timing = self._configure(table, timed=times is not None), None
        if times is not None:
            timing = training_times(times, sequences, len(table.design))
        elif sequences is not None:
            raise ValueError("sequences needs times as well: fit(Y, times=t, sequences=ids).")
        elif config.batch_size is None:
            table = table.thinned()
        timeline = None if timing is None else timing[1]
        require_memory(config, table.outputs, context, timeline=timeline)
        if digest is not None:
            _add_checksums(digest, table, timeline)
        seed = self._agree_on_seed(context, digest)
        self._posterior, summary = fit_embedding(
            table, config, context, seed, timing, whiten=whiten
        )
        self.__dict__.update(summary._asdict())
        ids = table.rows.ids if is_multi_view(data) else getattr(data, "obs_names", None)
        self.sample_ids_ = None if ids is None else tuple(map(str, ids))

    def _take_in(self, given: Frame, covariates: Frame) -> PreparedTable:
        data, marks = densify(given), as_sentinels(self.missing_values)
        self._dialect = Dialect()
        self._encodings = encodings = infer_encodings(data, marks)
        spec = encode_views(self.views, encodings)
        values, views, ids = training_table(self, encode_tables(data, encodings, marks), spec)
        names, counted = getattr(self, "feature_names_in_", None), count_views(self.counts, views)
        if "" in encodings:
            validate_data(self, as_pandas(data), skip_check_array=True)
            encodings |= split_by_view(encodings[""], views)
        for view in counted:
            if view.name in encodings and set(encodings[view.name].kinds) != {"number"}:
                raise ValueError(
                    f"View {view.name!r} is to hold counts, but has text. Drop those columns."
                )
        warn_of_sentinels(map(str, range(values.shape[1]) if names is None else names), values)
        sheet = pd.DataFrame(index=range(len(values)))
        if covariates is not None:
            sheet = sample_sheet(covariates, given, ids, len(values))
        known = fit_covariates(sheet)
        rows = SampleRows(values, ids, design_matrix(known, sheet))
        return prepare_table(rows, views, names, self.scale, counted, known)

    def _configure(self, table: PreparedTable, *, timed: bool) -> LatentConfig:
        n_rows, n_columns = len(table.design), sum(map(len, table.outputs.columns))
        rank, names = min(n_columns, n_rows - 1), [view.name for view in table.outputs.views]
        # A tuple asks for the paper's hierarchy, and minibatches for a long training.
        is_flat = not isinstance(self.latent_dims, tuple | list)
        is_flat &= self.batch_size is None or is_auto(self.batch_size)
        several = is_flat and not predates(self.checkpoint, "restarts")
        auto = {
            "latent_dims": min(_DIMS, rank),
            "n_inducing": min(_INDUCING, n_rows),
            "n_init": min(max(_RESTART_ROWS // n_rows, 1), _MAX_RESTARTS) if several else 1,
            "min_snr": _MIN_SNR,
            "batch_size": _BATCH if n_rows > _MANY_ROWS and not timed else None,
        }
        config = resolve_configuration(
            self.get_params(False), auto, names, n_rows, n_columns=n_columns
        )
        if timed and config.batch_size is not None:
            raise ValueError("A prior over time ties the rows together. Leave batch_size out.")
        if max(config.spec.dims) > rank:
            warn(
                f"latent_dims asks for {max(config.spec.dims)} dimensions, but these rows and "
                f"columns span at most {rank}. The surplus ones start switched off."
            )
        if not timed and not is_auto(self.time_kernel):
            warn_of_unused("time_kernel", "fit was given no times")
        return config._replace(time_kernel=time_kernel(self.time_kernel)) if timed else config


def _add_checksums(digest: Checksums, table: PreparedTable, timeline: Timeline | None) -> None:
    """Record the data that a checkpoint must match to be resumed."""
    (values, _, design), views, names = table.rows, table.outputs.views, table.outputs.names
    when: tuple[np.ndarray, ...] = () if timeline is None else timeline.by_row()
    others = dict(zip(("the times", "the sequences"), when, strict=False))
    others |= {"the covariates": design} if design.size else {}
    digest.add(values, range(values.shape[1]) if names is None else names, others)
    if len(views) > 1:
        digest.parts["the views"] = checksum([[v.name, *map(int, v.columns)] for v in views])
    if counts := table.adjustment.counts:
        digest.parts["the counts"] = checksum([int(view.columns[0]) for view in counts])
