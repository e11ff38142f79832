"""A flag that takes one value and is given several. The last counts, but never in silence."""

import warnings
from collections import Counter
from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_switch):
                warnings.warn(
                    f"{option.opts[0]} was given {count} times, but takes one value. Only the "
                    f"last, {values[str(option.name)]!r}, is used.",
                    stacklevel=1,
                )
        return super().parse_args(ctx, args)
