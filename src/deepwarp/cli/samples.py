"""The tables of `deepwarp embed` and `impute`, joined into one set of samples.

Metadata are the columns that describe the samples and are not learned from: labels, covariates and
times.
"""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from deepwarp.arguments import normalise_name
from deepwarp.arrays import Frame, Ints
from deepwarp.data.cells.dates import is_date
from deepwarp.data.cells.numerals import is_number
from deepwarp.data.cells.parser import NA_VALUES, Kind
from deepwarp.data.cells.typed import as_text
from deepwarp.data.columns.profile import Profile, as_categories, profile_columns
from deepwarp.data.files.dialect import Dialect, ReadOptions
from deepwarp.data.files.reader import read_table
from deepwarp.data.files.tables import Table
from deepwarp.data.samples.containers import densify, is_h5ad, read_h5ad
from deepwarp.estimators.latent_model import file_views
from deepwarp.estimators.lvm import DeepGPLVM
from deepwarp.exceptions import warn

_MAX_SHEET_COLUMNS = 20  # A table with metadata and no more columns may be a sample sheet.


class Samples(NamedTuple):
    """Tables by name, each indexed by sample, and the metadata of all samples."""

    tables: dict[str, Table]
    metadata: pd.DataFrame  # a row for every sample, in order of first appearance
    has_ids: bool
    anndata: dict[str, Frame]  # the tables that came as AnnData objects
    sheets: list[str]  # the tables that held metadata
    levels: dict[str, Collection[str]]  # the declared levels of each metadata column

    def feature_columns(self, drop: Sequence[str]) -> dict[str, list[str]]:
        """Return each table's features. A table of nothing but metadata is no view."""
        dropped = self._features_among(drop)
        kept = {n: [c for c in t.columns if c not in dropped] for n, t in self.tables.items()}
        return {name: columns for name, columns in kept.items() if columns}

    def views(self, drop: Sequence[str], categorical: Sequence[str]) -> dict[str, Profile]:
        by_view, declared, kept = {}, self._features_among(categorical), self.feature_columns(drop)
        if not kept:
            raise ValueError("No column is left to embed.")
        for name, columns in kept.items():
            table = as_categories(self.tables[name], [*declared & {*columns}])
            profile = profile_columns(table, columns, False, {}, True)
            by_view[name] = profile._replace(x=self._reindex(name, profile.x))
            if len(kept) > 1 and name in self.sheets and len(columns) <= _MAX_SHEET_COLUMNS:
                warn(
                    f"{table.source} also has {', '.join(profile.x)}, which is learned from. "
                    "Name what only describes the samples with --label, --covariate or --drop."
                )
        return by_view

    def metadata_names(self, texts: Iterable[str], *, strictly: bool = True) -> list[str]:
        """Return the metadata that a repeated option names, singly or separated by commas."""
        known = {normalise_name(name): name for name in self.metadata}
        names = (normalise_name(name) for text in texts for name in _names_in(text, known))
        return list(dict.fromkeys(known[name] for name in names if strictly or name in known))

    def with_levels(self, levels: Mapping[str, Collection[str]]) -> "Samples":
        """Declare levels of metadata columns, so that one such as NA is not taken as missing."""
        return self._replace(levels=self.levels | dict(levels))

    def label(self, name: str) -> pd.Series:
        try:
            labels = self.metadata_column(name)
        except ValueError:  # A mix of numbers and words still makes labels.
            return self.metadata_column(name, "text")
        return labels if labels.dtype.kind == "f" else self.metadata_column(name, "text")

    def sheet(self, kinds: Mapping[str, Kind | None]) -> pd.DataFrame | None:
        """Return these metadata columns as covariates, or None if there are none."""
        columns = {
            n: self.metadata_column(n, kind) if kind else self.label(n) for n, kind in kinds.items()
        }
        return pd.DataFrame(columns) if kinds else None

    def first_anndata(self, views: Mapping[str, pd.DataFrame]) -> tuple[Frame, Ints, str]:
        """Return the first AnnData object, its rows' positions among the samples, and its view."""
        name, adata = next(iter(self.anndata.items()))
        rows = self.metadata.index.get_indexer(self.tables[name].cells.index)
        fitting = (
            view for view, table in views.items() if table.columns.isin(adata.var_names).all()
        )
        if (view := name if name in views else next(fitting, None)) is None:
            raise ValueError(f"{self.tables[name].source} is no view of the model. Write CSV.")
        return adata, rows, view

    def other_columns(self, views: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """Return any id, the metadata, and the columns that these views lack, as given."""
        used = _keys(column for view in views.values() for column in view)
        table = self.leading_columns()
        for name, own in self.tables.items():
            rest = [c for c in own.columns if normalise_name(c) not in used and c not in table]
            table[rest] = self._reindex(name, own.cells[rest]).to_numpy()
        return table

    def metadata_column(self, name: str, kind: Kind | None = None) -> pd.Series:
        """Parse a metadata column as numbers, dates or text."""
        table = self._metadata_table()
        return table.column(name := table.find(name), kind, self.levels.get(name, ()))

    def leading_columns(self) -> pd.DataFrame:
        """Return the columns that the output starts with: any id, and then the metadata."""
        name = self.metadata.index.name or "id"
        return self.metadata.reset_index(drop=not self.has_ids or name in self.metadata, names=name)

    def for_model(self, model: DeepGPLVM) -> dict[str, pd.DataFrame]:
        """Return the columns of each of a fitted model's views that some table holds."""
        by_view, views = {}, file_views(model)
        for number, view in enumerate(views):
            if view.labels is None:
                holders = [n for n, t in self.tables.items() if len(t.columns) == view.width]
            else:
                wanted = _keys(view.labels)
                holders = [n for n, t in self.tables.items() if wanted <= _keys(t.columns)]
            twins = [other.name for other in views if other.labels == view.labels]
            if view.name in self.tables:
                holders = [view.name]
            elif len(twins) > 1 or len(holders) > 1:  # The columns do not identify the view.
                holders = [name for name in holders if name not in twins]
                if holders and len(self.tables) == len(views):
                    holders = [list(self.tables)[number]]
                elif holders:
                    raise ValueError(
                        f"Cannot tell which table is the view {view.name!r}. Name its file "
                        f"{view.name}.csv, or give a table for each view in the order of the fit."
                    )
            for name in holders:
                table, labels = self.tables[name], view.labels or self.tables[name].columns
                kinds: Sequence[Kind] = view.kinds or ["number"] * len(labels)
                plain, cells = table.plain_numbers(table.columns), {}
                for label, kind in zip(labels, kinds, strict=True):
                    if kind == "number" and label in plain:
                        cells[label] = plain[label]
                    else:  # NA stays text, since the model knows whether it is a level.
                        cells[label] = table.column(table.find(label, labels), kind, NA_VALUES)
                by_view[view.name] = self._reindex(name, pd.DataFrame(cells))
        if not by_view:
            for label in views[0].labels or ():
                next(iter(self.tables.values())).find(label)
            raise ValueError(f"The model needs a table of {views[0].width} columns.")
        return by_view

    def dialect(self) -> Dialect:
        """Return the dialect that a model of these tables stores."""
        tables = [*self.tables.values(), self._metadata_table()]
        return Dialect.shared_by(table.infer_dialect(table.columns) for table in tables)

    def _metadata_table(self) -> Table:
        return next(iter(self.tables.values()))._replace(cells=self.metadata)

    def _features_among(self, names: Sequence[str]) -> set[str]:
        """Return the names that are feature columns, as the tables spell them."""
        reserved = _keys([self.metadata.index.name, *self.metadata])
        features = (name for name in names if normalise_name(name) not in reserved)
        return {_find_column(self.tables, name)[1] for name in features}

    def _reindex(self, name: str, columns: pd.DataFrame) -> pd.DataFrame:
        return columns.set_axis(self.tables[name].cells.index).reindex(self.metadata.index)


def view_name(path: Path) -> str:
    return "input" if path == Path("-") else Path(path.name.removesuffix(".gz")).stem


def read_samples(
    paths: Sequence[Path],
    read_options: ReadOptions,
    id_column: str | None,
    requested: Sequence[str],
    transpose: bool,
    learned: Sequence[str] = (),
) -> Samples:
    """Read and join the tables. `learned` are a fitted model's columns, and so are not ids."""
    tables, anndata = {}, {}
    for path in paths:
        if (name := view_name(path)) in tables:
            raise ValueError(f"Two tables are called {name!r}, which names a view. Rename one.")
        if is_h5ad(path):
            read_options.warn_of_unused(str(path), "AnnData")
            anndata[name] = read_h5ad(path)
            tables[name] = _anndata_table(path, anndata[name], read_options, id_column)
            continue
        expected = [part for column in requested for part in (column, *column.split(","))]
        wanted = [] if transpose else [n for n in (id_column, *expected, *learned) if n is not None]
        table = read_table(
            path, read_options._replace(header=True) if transpose else read_options, wanted
        )
        table, ids = _by_sample(table, id_column, expected) if transpose else (table, id_column)
        ids = _apparent_id(table, [*expected, *learned]) if ids is None else ids
        if ids is None and len(paths) > 1:
            raise ValueError(f"Name the column that {path} is to be joined on, with --id.")
        tables[name] = table if ids is None else _set_index(table, table.find(ids))
    first, *others = (table.cells.index for table in tables.values())
    for name, table in tables.items() if others else ():
        rest = (t.cells.index for other, t in tables.items() if other != name)
        if not any(table.cells.index.isin(index).any() for index in rest):
            raise ValueError(f"{table.source} shares no sample id with another table. Check --id.")
    sheet = pd.DataFrame(index=first.append(others).unique())
    levels = dict[str, Collection[str]]()
    known = _keys(column for table in tables.values() for column in table.columns)
    for asked in (name for text in requested for name in _names_in(text, known)):
        if normalise_name(asked) == normalise_name(str(first.name)):
            sheet[first.name] = sheet.index
            continue
        holder, column = _find_column(tables, asked)
        sheet[column] = holder.cells[column].astype(object)
        levels[column] = [*map(str, getattr(holder.cells[column].dtype, "categories", ()))]
        for table in tables.values():
            if column in table.columns:
                sheet[column] = sheet[column].fillna(table.cells[column])
    sheets = [name for name, table in tables.items() if sheet.columns.isin(table.columns).any()]
    for name, table in tables.items():
        adata = anndata.get(name)
        unasked = () if adata is None else adata.obs.columns.difference(adata.var_names)
        cells = table.cells.drop(columns=[*sheet, *unasked], errors="ignore")
        tables[name] = table._replace(cells=cells)
    sheet = sheet.fillna("").rename_axis(first.name)
    return Samples(tables, sheet, first.name is not None, anndata, sheets, levels)


def _anndata_table(
    path: Path, adata: Frame, read_options: ReadOptions, id_column: str | None
) -> Table:
    """Put all of `obs` before X. `read_samples` drops the part that was not asked for."""
    obs, name = adata.obs.drop(columns=adata.var_names, errors="ignore"), adata.obs_names.name
    cells, ids = pd.concat([obs, densify(adata)], axis=1), id_column or name or "id"
    if ids not in cells:
        cells = pd.concat([adata.obs_names.to_frame(name=ids), cells], axis=1)
    table = Table(str(path), cells.reset_index(drop=True), read_options)
    return _set_index(table, ids)


def _keys(names: Iterable[object]) -> set[str]:
    return {normalise_name(str(name)) for name in names}


def _names_in(text: str, known: Container[str]) -> list[str]:
    return [text] if normalise_name(text) in known else [name.strip() for name in text.split(",")]


def _by_sample(table: Table, id_column: str | None, metadata: Sequence[str]) -> tuple[Table, str]:
    """Transpose a table, and name its id column. A sample sheet, known by its header, stays."""
    if not _keys(table.columns[1:]) & _keys(metadata):
        table = _transpose(table)
    elif id_column is not None and normalise_name(id_column) in _keys(table.columns):
        return table, id_column
    return table, table.columns[0]


def _transpose(table: Table) -> Table:
    """Return the table whose header is this one's first column."""
    names = as_text(table.cells.iloc[:, 0])
    if names.duplicated().any():
        repeated = names[names.duplicated()].iloc[0]
        raise ValueError(f"{table.source} has two rows named {repeated!r}. Rename or remove one.")
    rows = table.cells.iloc[:, 1:].T.set_axis(list(names), axis=1)
    corner = table.columns[0] if table.columns[0] not in rows else ""
    cells = rows.rename_axis(corner).reset_index()
    return table._replace(source=f"{table.source} (transposed)", cells=cells)


def _apparent_id(table: Table, metadata: Sequence[str]) -> str | None:
    """Return the first column if it has no name, or holds words that differ in every row."""
    name, cells = table.columns[0], table.cells.iloc[:, 0].astype(str).str.strip()
    words = cells.is_unique and not any(is_number(cell) or is_date(cell) for cell in cells)
    return name if normalise_name(name) not in _keys(metadata) and (not name or words) else None


def _set_index(table: Table, column: str) -> Table:
    ids = table.cells[column].astype(object).fillna("").astype(str).str.strip()
    if (bad := ids.duplicated() | (ids == "")).any():
        row = int(bad.argmax())
        fault = f"repeats the sample {ids.iloc[row]!r}" if ids.iloc[row] else "has no sample id"
        raise ValueError(f"{table.source}, {table.locate(row)} {fault}. Each row needs its own id.")
    return table._replace(
        cells=table.cells.drop(columns=column).set_axis(pd.Index(ids, name=column))
    )


def _find_column(tables: dict[str, Table], column: str) -> tuple[Table, str]:
    """Return the first table that has this column, and the column's name there."""
    holders = (t for t in tables.values() if normalise_name(column) in _keys(t.columns))
    table = next(holders, next(iter(tables.values())))
    return table, table.find(column)
