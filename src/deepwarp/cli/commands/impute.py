"""`deepwarp impute`."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from deepwarp.cli import latent
from deepwarp.cli.options import Force, OutputPath, Raw, Seed, reads_tables
from deepwarp.cli.outputs import SAMPLES, OutputFiles
from deepwarp.cli.terminal import say

if TYPE_CHECKING:
    import pandas as pd

    from deepwarp.data.files.dialect import ReadOptions

    Views = dict[str, pd.DataFrame]


@reads_tables
def impute(
    reading: "ReadOptions",
    tables: latent.Tables,
    output: OutputPath,
    id_column: latent.IdColumn = None,
    label: latent.Labels = None,
    covariate: latent.Covariates = None,
    counts: latent.Counts = None,
    drop: latent.Drop = None,
    categorical: latent.Categorical = None,
    transpose: latent.Transpose = False,
    model: latent.Model = None,
    refit: latent.Refit = False,
    latent_dims: latent.LatentDims = None,
    scale: latent.Scale = None,
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
) -> None:
    """Fill the empty cells of a table, or of several views of the same samples.

    The output has a row for each sample: every column with its gaps filled, and then NAME_std,
    the standard deviation of each filled cell. It is 0 where the cell was given.
    """
    from deepwarp.data.files.writing import write_table
    from deepwarp.data.samples.containers import is_h5ad

    tell, columns = partial(say, aside=output == Path("-")), (counts, drop, categorical)
    request = latent.StudyOptions(
        tables, reading, id_column, label, covariate, *columns, transpose, model, refit
    )
    options = {"latent_dims": latent_dims, "scale": scale}
    outputs = OutputFiles("impute", force, {"-o": (output, SAMPLES)})
    study = latent.open_study(request, options, {"random_state": seed}, outputs, tell)
    filled, std = study.model.impute(study.views, covariates=study.covariates, return_std=True)
    with outputs.writing("-o") as path:
        if is_h5ad(path):
            _write_annotated(path, study, filled, std)
        else:
            write_table(path, _joined(study, filled, std), raw=raw)
    given = sum(int(view.notna().to_numpy().sum()) for view in study.views.values())
    where = "standard output" if output == Path("-") else output
    tell(f"Filled {sum(view.size for view in filled.values()) - given:,} cells, and wrote {where}.")


def _joined(study: latent.Study, filled: "Views", std: "Views") -> "pd.DataFrame":
    """A name that would stand twice gets its view's before it."""
    import pandas as pd

    others = study.samples.apart_from(filled)
    counts = Counter([*others, *(str(name) for view in filled.values() for name in view)])
    values, spreads = [], []
    for view, table in filled.items():
        names = {name: f"{view}:{name}" if counts[str(name)] > 1 else str(name) for name in table}
        values.append(table.rename(columns=names).reset_index(drop=True))
        spreads.append(std[view].rename(columns=names).reset_index(drop=True))
    suffix, taken = "_std", {*others, *(name for table in values for name in table)}
    while any(name + suffix in taken for table in spreads for name in table):
        suffix = f"_filled{suffix}"
    return pd.concat([others, *values, *(table.add_suffix(suffix) for table in spreads)], axis=1)


def _write_annotated(path: Path, study: latent.Study, filled: "Views", std: "Views") -> None:
    from deepwarp.data.samples.containers import densify, write_h5ad

    adata, rows, view = study.samples.first_annotated(filled)
    table = densify(adata).astype(float)
    spread = 0 * table.fillna(0)
    table[list(filled[view])] = filled[view].to_numpy()[rows]
    spread[list(std[view])] = std[view].to_numpy()[rows]
    adata.X = None  # or a sparse X would be filled in place
    adata.X, adata.layers["deepwarp_std"] = table.to_numpy(), spread.to_numpy()
    write_h5ad(path, adata)
