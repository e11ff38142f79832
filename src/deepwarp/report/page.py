"""One HTML file with everything in it."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deepwarp.data.files.paths import PathLike, write_atomically
from deepwarp.report.style import Panels
from deepwarp.report.templating import render_page

_LOOK: Any = {
    "svg.fonttype": "none",  # Text stays text, since the browser has every language's letters.
    "svg.hashsalt": "deepwarp",
    "text.usetex": False,
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.edgecolor": "#9aa5b1",
    "axes.labelcolor": "#323f4b",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
}


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(_LOOK), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def canvas(count: int = 1, size: tuple[float, float] = (4.4, 3.5), across: int = 3) -> list[Axes]:
    """`count` Axes on a figure that needs no display."""
    rows, columns = -(-count // across), min(count, across)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes[count:]:
        ax.remove()
    for ax in axes[:count]:
        ax.spines[["top", "right"]].set_visible(False)
    return axes[:count]


def picture(axes: Panels) -> dict[str, str | int]:
    """The figure of these Axes, as an image's address and its width in pixels."""
    figure, content = np.asarray(axes).flat[0].figure, io.BytesIO()
    figure.savefig(content, format="svg", dpi=170, metadata={"Date": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
    return {"address": address, "width": round(100 * figure.get_figwidth())}


def write_page(path: PathLike, template: str, cautions: Iterable[str], **content: object) -> None:
    write_atomically(path, render_page(template, cautions=list(dict.fromkeys(cautions)), **content))
