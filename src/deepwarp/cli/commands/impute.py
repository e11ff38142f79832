"""`deepwarp impute`."""

from pathlib import Path

from deepwarp.cli.options import Force, LatentDims, OutputPath, Raw, Scale, Seed, StudyOptions
from deepwarp.cli.outputs import SAMPLES, OutputFiles
from deepwarp.data.files.dialect import ReadOptions


def impute(
    *,
    output: OutputPath,
    options: StudyOptions,
    latent_dims: LatentDims = None,
    scale: Scale = None,
    seed: Seed = 0,
    raw: Raw = False,
    force: Force = False,
    read_options: ReadOptions,
) -> None:
    """Fill the empty cells of a table, or of several views of the same samples.

    The output has a row for each sample: every column with its gaps filled, and then NAME_std,
    the standard deviation of each filled cell. It is 0 where the cell was given.
    """
    from deepwarp.cli.study import imputed_table, open_study, write_imputed_h5ad
    from deepwarp.data.samples.containers import is_h5ad

    options = options._replace(read_options=read_options)
    model_options = {"latent_dims": latent_dims, "scale": scale}
    outputs = OutputFiles("impute", force, {"-o": (output, SAMPLES)})
    study = open_study(options, model_options, {"random_state": seed}, outputs)
    filled, std = study.model.impute(study.views, covariates=study.covariates, return_std=True)
    if is_h5ad(output):
        with outputs.writing("-o") as path:
            write_imputed_h5ad(path, study, filled, std)
    else:
        outputs.write_table("-o", imputed_table(study, filled, std), raw=raw)
    given = sum(int(view.notna().to_numpy().sum()) for view in study.views.values())
    where = "standard output" if output == Path("-") else output
    n_filled = sum(view.size for view in filled.values()) - given
    outputs.say(f"Filled {n_filled:,} cells, and wrote {where}.")
