"""What an exported file is made from."""

from typing import NamedTuple

from deepwarp.analysis.distillation.points import Control
from deepwarp.analysis.distillation.student import Student
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Boolean, Categorical, Datetime

SIGNATURE = "deepwarp export"  # Each file has this near its start, and so may be replaced.


class Handover(NamedTuple):
    student: Student
    encoding: Encoding
    targets: list[str]
    classes: list[str] | None
    confidence: float

    @property
    def controls(self) -> list[Control]:
        return self.student.points.controls

    @property
    def mixture(self) -> tuple[list[int], float] | None:
        """The positions of a mixture's parts among the controls, and its total."""
        if (mixture := self.student.points.mixture) is None:
            return None
        return [
            k for k, own in enumerate(self.controls) if own.column in mixture.columns
        ], mixture.total

    def name(self, control: Control) -> str:
        return self.encoding.names[control.column]

    def levels(self, control: Control) -> list[str] | None:
        column = self.encoding.columns[control.column]
        if isinstance(column, Categorical):
            return list(column.levels)
        return ["no", "yes"] if isinstance(column, Boolean) else None

    def is_date(self, control: Control) -> bool:
        return isinstance(self.encoding.columns[control.column], Datetime)
