"""Figures of a campaign's model: its response surface, and how it predicts left-out runs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.tri import Triangulation

from deepwarp.analysis.campaign.response import Slice, slices, ticks
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.arrays import Floats
from deepwarp.predictive.distribution import of_output
from deepwarp.predictive.members import has_left_out
from deepwarp.report.page import canvas, picture
from deepwarp.report.regression import as_axis_values
from deepwarp.report.style import BLUE, GREY, INK, SERIES, label, shorten

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
_LEVELS, _MAX_RESULTS = 14, 6


def response_pictures(campaign: Campaign, picks: Floats, centre: Floats) -> list[dict[str, object]]:
    """Draw each goal that is measured, with the other inputs as in the run `centre`."""
    pictures = list[dict[str, object]]()
    for name in [goal.name for goal in campaign.goals if goal.name in campaign.results][:3]:
        if not (found := [own for own in slices(campaign, name, centre) if own.is_allowed.any()]):
            continue
        means = np.concatenate([own.mean[own.is_allowed] for own in found])
        levels = np.linspace(means.min(), means.max() + 1e-9 * (abs(means.max()) + 1), _LEVELS)
        axes = canvas(len(found), (9.4 / max(len(found), 1.6), 4.2 if len(found) < 3 else 3.2))
        for ax, own in zip(axes, found, strict=True):
            if len(own.columns) == 1:
                _draw_curve(ax, campaign, own, picks, name)
            else:
                _draw_surface(ax, campaign, own, picks, levels)
        if len(found[0].columns) > 1:
            scale = ScalarMappable(Normalize(levels[0], levels[-1]), "viridis")
            bar = axes[0].figure.colorbar(scale, ax=axes, shrink=0.8)
            bar.set_label(f"expected {shorten(name)}", parse_math=False)
        handles = axes[0].get_legend_handles_labels()
        axes[0].figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
        pictures.append(
            {"name": name, "picture": picture(axes), "has_triangle": len(found[0].columns) == 3}
        )
    return pictures


def _draw_curve(ax: Axes, campaign: Campaign, own: Slice, picks: Floats, name: str) -> None:
    (j,), space = own.columns, campaign.space
    column = space.encoding.columns[j]
    mean = np.where(own.is_allowed, own.mean, np.nan)
    ax.plot(as_axis_values(column, own.values[:, j]), mean, color=BLUE, label="Expected")
    if campaign.measured is not None:
        ax.scatter(
            as_axis_values(column, campaign.done[:, j]),
            campaign.measured[name],
            14,
            INK,
            label="Runs",
        )
    on_curve = np.interp(picks[:, j], own.values[:, j], own.mean)
    ax.scatter(
        as_axis_values(column, picks[:, j]),
        on_curve,
        36,
        SERIES[1],
        marker="D",
        zorder=3,
        label="Next",
    )
    if getattr(space.axes[j], "log", False):
        ax.set_xscale("log")
    label(ax, space.encoding.names[j], name)


def _draw_surface(ax: Axes, campaign: Campaign, own: Slice, picks: Floats, levels: Floats) -> None:
    space, columns = campaign.space, own.columns
    names = [space.encoding.names[j] for j in columns]

    def places(values: Floats) -> Floats:
        parts = np.where(space.absent(values), np.nan, values)[:, columns]
        if len(columns) == 2:
            return parts.T
        totals = parts.sum(axis=1, keepdims=True)
        return (parts / np.where(totals > 0, totals, np.nan) @ _CORNERS).T

    x, y = places(own.values)
    if len(columns) == 3:
        ax.fill(*_CORNERS.T, color="#eef1f4", ec=GREY, lw=0.8, zorder=0)
        if np.isfinite(x + y).all():
            mesh = Triangulation(x, y)
            mesh.set_mask(is_out := ~own.is_allowed[mesh.triangles].all(axis=1))
            if not is_out.all():
                ax.tricontourf(mesh, own.mean, levels, cmap="viridis", extend="both")
        for (across, up), name in zip(_CORNERS, names, strict=True):
            ax.text(
                across,
                up + (0.04 if up else -0.05),
                shorten(name, 18),
                ha="center",
                va="center",
                parse_math=False,
            )
        ax.set(xlim=(-0.12, 1.12), ylim=(-0.1, 0.95), aspect="equal")
        ax.set_axis_off()
    else:
        shape = (-1, round(np.sqrt(len(x))))
        mean = np.where(own.is_allowed & np.isfinite(x + y), own.mean, np.nan).reshape(shape)
        ax.contourf(
            *(ticks(campaign, j) for j in columns),
            np.ma.masked_invalid(mean),
            levels,
            cmap="viridis",
            extend="both",
        )
        for j, set_scale in zip(columns, (ax.set_xscale, ax.set_yscale), strict=True):
            set_scale("log" if getattr(space.axes[j], "log", False) else "linear")
        ax.set_facecolor("#eef1f4")
        label(ax, *names)
    runs = campaign.done[space.contains(campaign.done)]
    marks = ((runs, 18, "white", "o", "Runs"), (picks, 36, SERIES[1], "D", "Next"))
    for values, size, colour, marker, name in marks:
        x, y = places(values)
        ax.scatter(
            x, y, size, colour, marker=marker, ec=INK, lw=0.7, zorder=3, clip_on=False, label=name
        )


def left_out_picture(campaign: Campaign) -> dict[str, object] | None:
    """Draw each run's result against what the other runs predict of it."""
    models = [
        own
        for own in campaign.models
        if own.measured is not None and has_left_out(own.fitted.posterior)
    ]
    if not (models := models[:_MAX_RESULTS]):
        return None
    axes, held = canvas(len(models), (3.2, 3.2) if len(models) > 1 else (4.4, 3.8)), []
    for ax, model in zip(axes, models, strict=True):
        distribution, y = of_output(model.fitted.loo_distribution(), 0), np.asarray(model.measured)
        (lower, upper), mean = distribution.interval(0.95), distribution.mean()
        ax.vlines(y, lower, upper, color=BLUE, alpha=0.25, lw=1.5)
        ax.scatter(y, mean, 14, BLUE, zorder=3)
        ax.axline((y.mean(), y.mean()), slope=1, color=GREY, lw=0.9, zorder=0)
        label(ax, f"measured {shorten(model.results[0], 20)}", "predicted")
        held += list((lower <= y) & (y <= upper))
    return {"picture": picture(axes), "held": sum(held), "count": len(held)}
