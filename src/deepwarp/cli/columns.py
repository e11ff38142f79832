"""The columns that an option names."""

from collections.abc import Sequence

from deepwarp.data.files.tables import Table


def two_columns(table: Table, text: str, example: str) -> list[str]:
    if len(names := listed(table, [text])) != 2:
        raise ValueError(f"Name two different columns, as in {example}; got {text!r}.")
    return names


def listed(table: Table, texts: Sequence[str] | None) -> list[str]:
    """The columns that a repeated option names, each time one or several with commas."""
    parts = (name for text in texts or () for name in _names_in(table, text))
    return list(dict.fromkeys(table.find(name) for name in parts))


def _names_in(table: Table, text: str) -> list[str]:
    try:
        return [table.find(text)]
    except ValueError:
        return [name.strip() for name in text.split(",")]
