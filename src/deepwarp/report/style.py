"""The look that the figures share. No Matplotlib setting is changed."""

from collections.abc import Iterable, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container

Panels = Axes | Sequence[Axes] | np.ndarray  # as `plt.subplots` gives them

BLUE, INK, GREY = "#1f6fb2", "#222222", "#999999"
# These colours can be told apart with any colour vision (Okabe and Ito).
SERIES = (BLUE, "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#b8a800", INK)


def panels(count: int, axes: Panels | None, size: tuple[float, float]) -> list[Axes]:
    """The Axes that were given, or `count` new ones in a row, each of `size` inches."""
    if axes is None:
        axes = plt.subplots(1, count, figsize=(size[0] * count, size[1]), layout="constrained")[1]
    chosen = list(np.asarray(axes).flat)
    if len(chosen) != count:
        raise ValueError(f"This figure needs {count} Axes, got {len(chosen)}.")
    for ax in chosen:
        ax.spines[["top", "right"]].set_visible(False)
    return chosen


def legend(ax: Axes, handles: Iterable[Artist | Container], names: Iterable[object]) -> None:
    """Show every name as plain text, even one with dollar signs or a leading underscore."""
    texts = [f" {shorten(str(name))}" for name in names]
    box = ax.legend(handles, texts, edgecolor=GREY, fontsize="small")
    for text in box.get_texts():
        text.set_parse_math(False)


def label(ax: Axes, x: str, y: str, title: str | None = None) -> None:
    """A user's column names stay text: dollar signs are not read as mathematics."""
    ax.set_xlabel(shorten(x, 80), parse_math=False)
    ax.set_ylabel(shorten(y, 44), parse_math=False)
    if title is not None:
        ax.set_title(title, loc="left", parse_math=False)


def shorten(text: str, most: int = 30) -> str:
    """Cut the text to one short line, without control codes, which would break an SVG file."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= most else text[: most - 1] + "…"
