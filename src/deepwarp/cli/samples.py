"""The tables of `deepwarp embed`, joined into one set of samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from deepwarp.storage.tables import Table, read_table


class Samples(NamedTuple):
    """Tables by name, each indexed by sample, and the columns that describe the samples."""

    tables: dict[str, Table]
    notes: pd.DataFrame  # of every sample, in order of first appearance
    has_ids: bool

    def views(self, drop: Sequence[str]) -> dict[str, pd.DataFrame]:
        """Every table's own numbers. A table that holds nothing but notes is no view."""
        for name in {*drop} - {self.notes.index.name, *self.notes}:
            _holder(self.tables, name)
        kept = {
            name: [column for column in table.columns if column not in drop]
            for name, table in self.tables.items()
        }
        if not any(kept.values()):
            raise ValueError("No column is left to embed.")
        return {name: self._numbers(name, columns) for name, columns in kept.items() if columns}

    def described(self) -> pd.DataFrame:
        """The columns that the output starts with: any id, and then the notes."""
        name = self.notes.index.name or "id"
        return self.notes.reset_index(drop=not self.has_ids or name in self.notes, names=name)

    def for_model(self, views: Sequence[Any]) -> dict[str, Any]:
        """The numbers of each of a fitted model's views that some table holds."""
        found = {}
        for number, view in enumerate(views):
            if view.labels is None:
                holders = [n for n, t in self.tables.items() if len(t.columns) == len(view.columns)]
            else:
                holders = [n for n, t in self.tables.items() if {*view.labels} <= {*t.columns}]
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
                found[view.name] = self._numbers(name, view.labels or self.tables[name].columns)
        if not found:
            next(iter(self.tables.values())).require(views[0].labels or ())
            raise ValueError(f"The model needs a table of {len(views[0].columns)} columns.")
        return found

    def _numbers(self, name: str, columns: Sequence[str]) -> pd.DataFrame:
        return self.tables[name].numbers(columns, gaps=True).reindex(self.notes.index)


def read_samples(
    paths: Sequence[Path], id_column: str | None, notes: Sequence[str], *, transpose: bool
) -> Samples:
    tables = {}
    for path in paths:
        name = Path(path.name.removesuffix(".gz")).stem
        if name in tables:
            raise ValueError(f"Two tables are called {name!r}, which names a view. Rename one.")
        table = read_table(path)
        table = table.transposed() if transpose else table
        own = table.columns[0] if transpose else id_column
        own = _apparent_id(table, notes) if own is None else own
        if own is None and len(paths) > 1:
            raise ValueError(f"Name the column that {path} is to be joined on, with --id.")
        tables[name] = table if own is None else _indexed(table, own)
    first, *others = (table.cells.index for table in tables.values())
    for name, table in tables.items() if others else ():
        rest = (t.cells.index for other, t in tables.items() if other != name)
        if not any(table.cells.index.isin(index).any() for index in rest):
            raise ValueError(f"{table.source} shares no sample id with another table. Check --id.")
    described = pd.DataFrame(index=first.append(others).unique())
    for note in notes:
        is_id = note == first.name
        described[note] = described.index if is_id else _holder(tables, note).cells[note]
        for table in tables.values():
            if note in table.columns:
                described[note] = described[note].fillna(table.cells[note])
    tables = {
        n: t._replace(cells=t.cells.drop(columns=notes, errors="ignore")) for n, t in tables.items()
    }
    has_ids = first.name is not None
    return Samples(tables, described.fillna("").rename_axis(first.name), has_ids)


def _apparent_id(table: Table, notes: Sequence[str]) -> str | None:
    """The first column, if it has no name, or holds words that differ in every row."""
    name, cells = table.columns[0], table.cells.iloc[:, 0]
    words = pd.to_numeric(cells, errors="coerce").isna().all()
    return name if name not in notes and (not name or (words and cells.is_unique)) else None


def _indexed(table: Table, column: str) -> Table:
    table.require([column])
    ids = table.cells[column].str.strip()
    if (bad := ids.duplicated() | (ids == "")).any():
        row = int(bad.argmax())
        fault = f"repeats the sample {ids.iloc[row]!r}" if ids.iloc[row] else "has no sample id"
        raise ValueError(f"{table.source}, row {row + 1} {fault}. Each row needs its own id.")
    return table._replace(
        cells=table.cells.drop(columns=column).set_axis(pd.Index(ids, name=column))
    )


def _holder(tables: dict[str, Table], column: str) -> Table:
    table = next((t for t in tables.values() if column in t.columns), next(iter(tables.values())))
    table.require([column])
    return table
