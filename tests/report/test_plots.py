import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import DATA, wave

from deepwarp import DeepGPRegressor, load, plot

X, Y = wave()


@pytest.fixture(autouse=True)
def _render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_fit_draws_the_models_mean_and_bands(fitted):
    ax = plot.fit(fitted, X, Y, column=1)
    along, mean = ax.lines[0].get_data()
    dist = fitted.predict_dist(np.c_[np.full(len(along), np.median(X[:, 0])), along])
    np.testing.assert_allclose(mean, dist.mean())
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(dist.interval(0.95)[1].max())
    with pytest.raises(ValueError, match="column must be"):
        plot.fit(fitted, X, column="speed")


def test_layers_flows_and_curve_draw_what_was_learned(fitted):
    assert [len(ax.lines) for ax in plot.layers(fitted, X)] == [2, 1]
    (ax,) = plot.flows(fitted, X)
    units = fitted.model_.flows[0].units
    f, g = ax.lines[1].get_data()
    np.testing.assert_allclose(g, np.sinh(units.tail.value[1] * np.arcsinh(f) - units.skew[1]))
    given = plt.subplots()[1]
    assert plot.training_curve(fitted, ax=given) is given
    np.testing.assert_array_equal(given.lines[0].get_ydata(), fitted.training_curve_)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_every_kind_of_flow_gets_a_panel():
    titles = {
        name: [ax.get_title("left") for ax in plot.flows(load(DATA / f"{name}.dw"), X)]
        for name in ("format-1", "format-1-bayesian")
    }
    assert titles["format-1"] == ["Flow of layer 1", "Output flow", "Target warp"]
    assert titles["format-1-bayesian"] == ["Flow of layer 1"]


def test_names_stay_text():
    frame = pd.DataFrame(X[:30], columns=["$a_$", "b"])
    model = DeepGPRegressor(n_members=0).fit(frame, pd.Series(Y[:30], name="$\\cost$"))
    assert plot.fit(model, frame, column="$a_$").get_ylabel() == "$\\cost$"


def test_relevance_draws_a_bar_for_each_view_and_dimension(viewed):
    (ax,) = plot.relevance(viewed)
    heights = [bar.get_height() for bar in ax.patches]
    np.testing.assert_allclose(heights, viewed.layers_[0].relevance.ravel())


def test_latent_space_colours_rows_by_label(deep):
    labels = np.array(["$a_$", "_b"] * 32)
    ax = plot.latent_space(deep, labels, layer=1, dims=(1, 0))
    np.testing.assert_array_equal(
        ax.collections[1].get_offsets(), deep.layers_[1].mean[1::2, 1::-1]
    )
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["$a_$", "_b"]
    with pytest.raises(ValueError, match="each of the 64 training rows"):
        plot.latent_space(deep, labels[:5])


def test_samples_lays_images_side_by_side(deep):
    (ax,) = plot.samples(deep, layer=1, dims=[0], n_samples=5, shape=(3, 4))
    last = deep.sample_along(0, 5, layer=1)[-1].reshape(3, 4)
    np.testing.assert_allclose(ax.images[0].get_array()[:, -4:], last)
    assert len(plot.samples(deep, n_samples=5)[0].lines) == 5
