"""The tables of `deepwarp embed` and `impute`, joined into one set of samples."""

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

_MAX_SHEET_COLUMNS = 20  # columns, up to which a table that holds labels may be a sample sheet


class Samples(NamedTuple):
    """Tables by name, each indexed by sample, and the columns that describe the samples."""

    tables: dict[str, Table]
    notes: pd.DataFrame  # of every sample, in order of first appearance
    has_ids: bool
    annotated: dict[str, Frame]  # the tables that came as AnnData objects
    sheets: list[str]  # and those that held notes
    levels: dict[str, Collection[str]]  # that are declared, by note

    def with_columns(self, drop: Sequence[str]) -> dict[str, list[str]]:
        """Every table's own columns. A table that holds nothing but notes is no view."""
        dropped = self._own(drop)
        kept = {n: [c for c in t.columns if c not in dropped] for n, t in self.tables.items()}
        return {name: columns for name, columns in kept.items() if columns}

    def views(self, drop: Sequence[str], categorical: Sequence[str]) -> dict[str, Profile]:
        by_view, declared, kept = {}, self._own(categorical), self.with_columns(drop)
        if not kept:
            raise ValueError("No column is left to embed.")
        for name, columns in kept.items():
            table = as_categories(self.tables[name], [*declared & {*columns}])
            surveyed = profile_columns(table, columns, False, {}, True)
            by_view[name] = surveyed._replace(x=self._joined(name, surveyed.x))
            if len(kept) > 1 and name in self.sheets and len(columns) <= _MAX_SHEET_COLUMNS:
                warn(
                    f"{table.source} also has {', '.join(surveyed.x)}, which is learned from. "
                    "Name what only describes the samples with --label, --covariate or --drop."
                )
        return by_view

    def named(self, texts: Iterable[str], *, strictly: bool = True) -> list[str]:
        """The notes that a repeated option names, each time one or several with commas."""
        known = {normalise_name(name): name for name in self.notes}
        names = (normalise_name(name) for text in texts for name in _names_in(text, known))
        return list(dict.fromkeys(known[name] for name in names if strictly or name in known))

    def declaring(self, levels: Mapping[str, Collection[str]]) -> "Samples":
        """With more levels of some notes, which then are no gaps."""
        return self._replace(levels=self.levels | dict(levels))

    def label(self, name: str) -> pd.Series:
        try:
            labels = self.note(name)
        except ValueError:  # numbers and words together are labels all the same
            return self.note(name, "text")
        return labels if labels.dtype.kind == "f" else self.note(name, "text")

    def sheet(self, kinds: Mapping[str, Kind | None]) -> pd.DataFrame | None:
        """These notes as covariates, if there are any."""
        columns = {n: self.note(n, kind) if kind else self.label(n) for n, kind in kinds.items()}
        return pd.DataFrame(columns) if kinds else None

    def first_annotated(self, views: Mapping[str, pd.DataFrame]) -> tuple[Frame, Ints, str]:
        """With the places of its rows among the samples, and the view that it holds."""
        name, adata = next(iter(self.annotated.items()))
        rows = self.notes.index.get_indexer(self.tables[name].cells.index)
        fitting = (
            view for view, table in views.items() if table.columns.isin(adata.var_names).all()
        )
        if (view := name if name in views else next(fitting, None)) is None:
            raise ValueError(f"{self.tables[name].source} is no view of the model. Write CSV.")
        return adata, rows, view

    def apart_from(self, views: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """Any id, the notes, and the columns that these views lack, as they were given."""
        used, table = (
            {normalise_name(str(c)) for view in views.values() for c in view},
            self.described(),
        )
        for name, own in self.tables.items():
            rest = [c for c in own.columns if normalise_name(c) not in used and c not in table]
            table[rest] = self._joined(name, own.cells[rest]).to_numpy()
        return table

    def note(self, name: str, kind: Kind | None = None) -> pd.Series:
        """A describing column as numbers, dates or text."""
        table = next(iter(self.tables.values()))._replace(cells=self.notes)
        return table.column(name := table.find(name), kind, self.levels.get(name, ()))

    def described(self) -> pd.DataFrame:
        """The columns that the output starts with: any id, and then the notes."""
        name = self.notes.index.name or "id"
        return self.notes.reset_index(drop=not self.has_ids or name in self.notes, names=name)

    def for_model(self, model: DeepGPLVM) -> dict[str, pd.DataFrame]:
        """The columns of each of a fitted model's views that some table holds."""
        by_view, views = {}, file_views(model)
        for number, view in enumerate(views):
            if view.labels is None:
                holders = [n for n, t in self.tables.items() if len(t.columns) == view.width]
            else:
                wanted = {*map(normalise_name, view.labels)}
                holders = [
                    n for n, t in self.tables.items() if wanted <= {*map(normalise_name, t.columns)}
                ]
            twins = [other.name for other in views if other.labels == view.labels]
            if view.name in self.tables:
                holders = [view.name]
            elif len(twins) > 1 or len(holders) > 1:  # the columns cannot tell whose they are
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
                    else:  # with NA as it is, since the model knows whether that is a level
                        cells[label] = table.column(table.find(label, labels), kind, NA_VALUES)
                by_view[view.name] = self._joined(name, pd.DataFrame(cells))
        if not by_view:
            for label in views[0].labels or ():
                next(iter(self.tables.values())).find(label)
            raise ValueError(f"The model needs a table of {views[0].width} columns.")
        return by_view

    def dialect(self) -> Dialect:
        """What a model of these tables keeps."""
        notes = next(iter(self.tables.values()))._replace(cells=self.notes)
        return Dialect.shared_by(t.dialect_of(t.columns) for t in (*self.tables.values(), notes))

    def _own(self, names: Sequence[str]) -> set[str]:
        """The tables' columns among these."""
        spoken_for = {normalise_name(str(name)) for name in (self.notes.index.name, *self.notes)}
        return {
            _find_column(self.tables, name)[1]
            for name in names
            if normalise_name(name) not in spoken_for
        }

    def _joined(self, name: str, columns: pd.DataFrame) -> pd.DataFrame:
        return columns.set_axis(self.tables[name].cells.index).reindex(self.notes.index)


def view_name(path: Path) -> str:
    return "input" if path == Path("-") else Path(path.name.removesuffix(".gz")).stem


def read_samples(
    paths: Sequence[Path],
    reading: ReadOptions,
    id_column: str | None,
    notes: Sequence[str],
    transpose: bool,
    learned: Sequence[str] = (),
) -> Samples:
    """`learned` are the columns of a fitted model, and so are no ids."""
    tables, annotated = {}, {}
    for path in paths:
        if (name := view_name(path)) in tables:
            raise ValueError(f"Two tables are called {name!r}, which names a view. Rename one.")
        if is_h5ad(path):
            reading.warn_of_unused(str(path), "AnnData")
            annotated[name] = read_h5ad(path)
            tables[name] = _anndata_table(path, annotated[name], reading, id_column)
            continue
        expected = [part for note in notes for part in (note, *note.split(","))]
        named = [] if transpose else [n for n in (id_column, *expected, *learned) if n is not None]
        table = read_table(path, reading._replace(header=True) if transpose else reading, named)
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
    described = pd.DataFrame(index=first.append(others).unique())
    levels = dict[str, Collection[str]]()
    known = {normalise_name(column) for table in tables.values() for column in table.columns}
    for asked in (name for text in notes for name in _names_in(text, known)):
        if normalise_name(asked) == normalise_name(str(first.name)):
            described[first.name] = described.index
            continue
        holder, note = _find_column(tables, asked)
        described[note] = holder.cells[note].astype(object)
        levels[note] = [*map(str, getattr(holder.cells[note].dtype, "categories", ()))]
        for table in tables.values():
            if note in table.columns:
                described[note] = described[note].fillna(table.cells[note])
    sheets = [name for name, table in tables.items() if described.columns.isin(table.columns).any()]
    for name, table in tables.items():
        unasked = (
            annotated[name].obs.columns.difference(annotated[name].var_names)
            if name in annotated
            else ()
        )
        tables[name] = table._replace(
            cells=table.cells.drop(columns=[*described, *unasked], errors="ignore")
        )
    described = described.fillna("").rename_axis(first.name)
    return Samples(tables, described, first.name is not None, annotated, sheets, levels)


def _anndata_table(path: Path, adata: Frame, reading: ReadOptions, id_column: str | None) -> Table:
    """With all of `obs` before X, until the notes have been taken."""
    notes, name = adata.obs.drop(columns=adata.var_names, errors="ignore"), adata.obs_names.name
    cells, ids = pd.concat([notes, densify(adata)], axis=1), id_column or name or "id"
    if ids not in cells:
        cells = pd.concat([adata.obs_names.to_frame(name=ids), cells], axis=1)
    table = Table(str(path), cells.reset_index(drop=True), reading)
    return _set_index(table, ids)


def _names_in(text: str, known: Container[str]) -> list[str]:
    return [text] if normalise_name(text) in known else [name.strip() for name in text.split(",")]


def _by_sample(table: Table, id_column: str | None, notes: Sequence[str]) -> tuple[Table, str]:
    """With the column of its ids. A sample sheet is known by a note in its header, and stays."""
    header = set(map(normalise_name, table.columns))
    if not {*map(normalise_name, table.columns[1:])} & {*map(normalise_name, notes)}:
        table = _transpose(table)
    elif id_column is not None and normalise_name(id_column) in header:
        return table, id_column
    return table, table.columns[0]


def _transpose(table: Table) -> Table:
    """The table whose header is this one's first column."""
    names = as_text(table.cells.iloc[:, 0])
    if names.duplicated().any():
        repeated = names[names.duplicated()].iloc[0]
        raise ValueError(f"{table.source} has two rows named {repeated!r}. Rename or remove one.")
    rows = table.cells.iloc[:, 1:].T.set_axis(list(names), axis=1)
    corner = table.columns[0] if table.columns[0] not in rows else ""
    cells = rows.rename_axis(corner).reset_index()
    return table._replace(source=f"{table.source} (transposed)", cells=cells)


def _apparent_id(table: Table, notes: Sequence[str]) -> str | None:
    """The first column, if it has no name, or holds words that differ in every row."""
    name, cells = table.columns[0], table.cells.iloc[:, 0].astype(str).str.strip()
    words = cells.is_unique and not any(is_number(cell) or is_date(cell) for cell in cells)
    return (
        name
        if normalise_name(name) not in map(normalise_name, notes) and (not name or words)
        else None
    )


def _set_index(table: Table, column: str) -> Table:
    ids = table.cells[column].astype(object).fillna("").astype(str).str.strip()
    if (bad := ids.duplicated() | (ids == "")).any():
        row = int(bad.argmax())
        fault = f"repeats the sample {ids.iloc[row]!r}" if ids.iloc[row] else "has no sample id"
        raise ValueError(f"{table.source}, {table.place(row)} {fault}. Each row needs its own id.")
    return table._replace(
        cells=table.cells.drop(columns=column).set_axis(pd.Index(ids, name=column))
    )


def _find_column(tables: dict[str, Table], column: str) -> tuple[Table, str]:
    """The first table that has this column, and its name there."""
    holders = (
        t for t in tables.values() if normalise_name(column) in map(normalise_name, t.columns)
    )
    table = next(holders, next(iter(tables.values())))
    return table, table.find(column)
