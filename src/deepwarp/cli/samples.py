"""The tables of `deepwarp embed`, joined into one set of samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from deepwarp.data.columns.survey import Survey, as_categories, survey
from deepwarp.data.files.dates import is_date
from deepwarp.data.files.numerals import is_number
from deepwarp.data.files.reading import Reading, read_table
from deepwarp.data.files.tables import Kind, Table, folded
from deepwarp.estimators.lvm import DeepGPLVM, file_views


class Samples(NamedTuple):
    """Tables by name, each indexed by sample, and the columns that describe the samples."""

    tables: dict[str, Table]
    notes: pd.DataFrame  # of every sample, in order of first appearance
    has_ids: bool

    def views(self, drop: Sequence[str], categorical: Sequence[str]) -> dict[str, Survey]:
        """Every table's own columns. A table that holds nothing but notes is no view."""
        spoken_for = {folded(str(name)) for name in (self.notes.index.name, *self.notes)}
        dropped, declared = (
            {_held(self.tables, name)[1] for name in names if folded(name) not in spoken_for}
            for names in (drop, categorical)
        )
        by_view = {}
        for name, table in self.tables.items():
            if columns := [column for column in table.columns if column not in dropped]:
                surveyed = survey(
                    as_categories(table, [*declared & {*columns}]), columns, False, {}, True
                )
                by_view[name] = surveyed._replace(x=self._joined(name, surveyed.x))
        if not by_view:
            raise ValueError("No column is left to embed.")
        return by_view

    def note(self, name: str, kind: Kind | None = None) -> pd.Series:
        """A describing column as numbers, dates or text."""
        table = next(iter(self.tables.values()))._replace(cells=self.notes)
        return table.column(table.find(name), kind)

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
                wanted = {*map(folded, view.labels)}
                holders = [n for n, t in self.tables.items() if wanted <= {*map(folded, t.columns)}]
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
                pairs = zip(labels, kinds, strict=True)
                cells = {
                    label: table.column(table.find(label, labels), kind) for label, kind in pairs
                }
                by_view[view.name] = self._joined(name, pd.DataFrame(cells))
        if not by_view:
            for label in views[0].labels or ():
                next(iter(self.tables.values())).find(label)
            raise ValueError(f"The model needs a table of {views[0].width} columns.")
        return by_view

    def _joined(self, name: str, columns: pd.DataFrame) -> pd.DataFrame:
        return columns.set_axis(self.tables[name].cells.index).reindex(self.notes.index)


def read_samples(
    paths: Sequence[Path],
    reading: Reading,
    id_column: str | None,
    notes: Sequence[str],
    *,
    transpose: bool,
) -> Samples:
    tables = {}
    for path in paths:
        name = "input" if path == Path("-") else Path(path.name.removesuffix(".gz")).stem
        if name in tables:
            raise ValueError(f"Two tables are called {name!r}, which names a view. Rename one.")
        named = [] if transpose else [n for n in (id_column, *notes) if n is not None]
        table = read_table(path, reading._replace(header=True) if transpose else reading, named)
        table, ids = _by_sample(table, id_column, notes) if transpose else (table, id_column)
        ids = _apparent_id(table, notes) if ids is None else ids
        if ids is None and len(paths) > 1:
            raise ValueError(f"Name the column that {path} is to be joined on, with --id.")
        tables[name] = table if ids is None else _indexed(table, table.find(ids))
    first, *others = (table.cells.index for table in tables.values())
    for name, table in tables.items() if others else ():
        rest = (t.cells.index for other, t in tables.items() if other != name)
        if not any(table.cells.index.isin(index).any() for index in rest):
            raise ValueError(f"{table.source} shares no sample id with another table. Check --id.")
    described = pd.DataFrame(index=first.append(others).unique())
    for asked in notes:
        if folded(asked) == folded(str(first.name)):
            described[first.name] = described.index
            continue
        holder, note = _held(tables, asked)
        described[note] = holder.cells[note].astype(object)
        for table in tables.values():
            if note in table.columns:
                described[note] = described[note].fillna(table.cells[note])
    tables = {
        n: t._replace(cells=t.cells.drop(columns=described.columns, errors="ignore"))
        for n, t in tables.items()
    }
    has_ids = first.name is not None
    return Samples(tables, described.fillna("").rename_axis(first.name), has_ids)


def _by_sample(table: Table, id_column: str | None, notes: Sequence[str]) -> tuple[Table, str]:
    """With the column of its ids. A sample sheet is known by a note in its header, and stays."""
    header = set(map(folded, table.columns))
    if not {*map(folded, table.columns[1:])} & {*map(folded, notes)}:
        table = table.transposed()
    elif id_column is not None and folded(id_column) in header:
        return table, id_column
    return table, table.columns[0]


def _apparent_id(table: Table, notes: Sequence[str]) -> str | None:
    """The first column, if it has no name, or holds words that differ in every row."""
    name, cells = table.columns[0], table.cells.iloc[:, 0].astype(str).str.strip()
    words = cells.is_unique and not any(is_number(cell) or is_date(cell) for cell in cells)
    return name if folded(name) not in map(folded, notes) and (not name or words) else None


def _indexed(table: Table, column: str) -> Table:
    ids = table.cells[column].astype(object).fillna("").astype(str).str.strip()
    if (bad := ids.duplicated() | (ids == "")).any():
        row = int(bad.argmax())
        fault = f"repeats the sample {ids.iloc[row]!r}" if ids.iloc[row] else "has no sample id"
        raise ValueError(f"{table.source}, {table.place(row)} {fault}. Each row needs its own id.")
    return table._replace(
        cells=table.cells.drop(columns=column).set_axis(pd.Index(ids, name=column))
    )


def _held(tables: dict[str, Table], column: str) -> tuple[Table, str]:
    """The first table that has this column, and its name there."""
    holders = (t for t in tables.values() if folded(column) in map(folded, t.columns))
    table = next(holders, next(iter(tables.values())))
    return table, table.find(column)
