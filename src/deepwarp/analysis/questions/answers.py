"""The table that answers a question."""

from collections.abc import Sequence
from html import escape

import pandas as pd

from deepwarp.arrays import Floats

COLUMNS = ["estimate", "std", "lower", "upper"]
CAUTION = "This describes the fitted model, and does not prove a cause."


class Answers(pd.DataFrame):
    """A data frame that prints its `attrs["notes"]` below it."""

    @classmethod
    def of(cls, values: Floats, index: pd.Index, notes: Sequence[str]) -> "Answers":
        answers = cls(values, index, COLUMNS)
        answers.attrs["notes"] = [*notes, CAUTION]
        return answers

    @property
    def _constructor(self) -> type["Answers"]:
        return Answers

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", ()))
        return self.to_html(max_rows=pd.get_option("display.max_rows"), notebook=True) + notes
