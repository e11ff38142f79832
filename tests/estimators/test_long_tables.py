"""Past the rows of an exact GP: neighbours, many categories, point masses, and what is kept."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import small, wave

from deepwarp import DeepGPRegressor, load
from deepwarp.data.streams import Chunk
from deepwarp.estimators.base import file_stream
from deepwarp.estimators.trained import fitted_of

WAVES = np.random.default_rng(0).normal(0, 16, (2, 60))


def hills(x):
    return np.cos(x @ WAVES + np.arange(60)).sum(axis=1) / 5.5


def survey(n_rows, seed=0, noise=0.05):
    rng = np.random.default_rng(seed)
    return (x := rng.uniform(size=(n_rows, 2))), rng.normal(hills(x), noise)


NEW, NEW_Y = survey(1000, 1)


def rmse(mean, truth):
    return np.sqrt(np.mean((mean - truth) ** 2))


@pytest.fixture(scope="module")
def mapped():
    return DeepGPRegressor().fit(*survey(2500))


def test_a_long_survey_keeps_its_detail_and_honest_intervals(mapped):
    assert set(mapped.members_.model) == {"neighbours GP"}
    assert mapped.settings_["exact_gp"] == "neighbours"
    assert rmse(mapped.predict(NEW), hills(NEW)) < 0.035
    low, high = mapped.predict_dist(NEW).interval(0.9)
    assert 0.87 < np.mean((low < NEW_Y) & (high > NEW_Y)) < 0.93


def test_left_out_errors_of_neighbours_match_those_of_new_rows(mapped):
    left_out = rmse(mapped.loo_dist().mean(), survey(2500)[1])
    assert left_out == pytest.approx(rmse(mapped.predict(NEW), NEW_Y), rel=0.12)


def test_function_samples_of_neighbours_have_the_predictive_spread(mapped):
    draws = mapped.sample_functions(300, random_state=0)(NEW[:40])
    mean, std = mapped.predict(NEW[:40], return_std=True, noise=False)
    assert np.abs((draws.mean(axis=-1) - mean) / std).max() < 0.3
    assert np.mean(draws.std(axis=-1) / std) == pytest.approx(1, abs=0.15)


def test_a_neighbours_gp_comes_back_from_a_file(mapped, tmp_path):
    mapped.save(tmp_path / "m.dw")
    found, wanted = (m.predict(NEW[:50], True) for m in (load(tmp_path / "m.dw"), mapped))
    np.testing.assert_allclose(found, wanted, rtol=1e-9)


@pytest.mark.slow
def test_neighbours_are_as_good_as_the_exact_gp_where_both_can_be_had():
    errors = [
        rmse(DeepGPRegressor(exact_gp=way, n_members=0).fit(*survey(900)).predict(NEW), hills(NEW))
        for way in (True, "neighbours")
    ]
    assert errors[1] < 1.2 * errors[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_deep_gp_is_stacked_with_neighbours():
    model = small(exact_gp="neighbours", n_layers=2, max_iter=30)
    members = model.fit(*survey(2100)).members_
    assert members.n_layers.max() == 2 and "neighbours GP" in set(members.model)
    assert rmse(model.predict(NEW), hills(NEW)) < 0.05


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_very_many_rows_are_predicted_along_few_paths():
    """The hidden layers are then all but certain. The paths are stored, so the file shows it."""
    x, y = wave(21_000)
    few, usual = (small(n_predict_samples=count).fit(x, y) for count in ("auto", 32))
    assert len(pickle.dumps(few)) < len(pickle.dumps(usual))
    assert np.abs(few.predict(NEW) - usual.predict(NEW)).max() < 0.02


def test_without_noise_the_mean_passes_through_every_row_of_a_long_table():
    x, y = survey(2100, noise=0)
    model = DeepGPRegressor(noise=0, effort="fast").fit(x, y)
    mean, std = model.predict(x[:300], return_std=True)
    assert np.abs(mean - y[:300]).max() < 2e-3 and std.max() < 5e-3
    assert rmse(model.predict(NEW), hills(NEW)) < 0.01


@pytest.mark.parametrize(
    ("arguments", "n_rows", "message"),
    [
        ({"noise": 0, "n_layers": 2}, 2049, "at most 2048 rows if you ask for a deep GP"),
        ({"noise": 0}, 100_001, "noise=0 takes at most 100000 rows"),
        ({"exact_gp": True}, 8193, "exact_gp=True takes at most 8192 rows"),
        ({"exact_gp": "nearest"}, 20, "unless it is 'neighbours'"),
    ],
)
def test_what_neighbours_cannot_do_is_refused(arguments, n_rows, message):
    with pytest.raises(ValueError, match=message):
        DeepGPRegressor(**arguments).fit(*survey(n_rows))


def test_levels_by_the_hundred_are_random_effects():
    """Against the best linear predictor, which is told both variances and the other effect."""
    rng = np.random.default_rng(0)
    level = np.r_[np.arange(150), rng.zipf(1.4, 650) % 150]
    effect, dose = rng.standard_normal(150), rng.standard_normal(800)
    y = rng.normal(effect[level] + np.sin(dose), 0.7)
    table = pd.DataFrame({"variety": [f"v{k}" for k in level], "dose": dose})
    model = DeepGPRegressor(n_members=0).fit(table, y)
    mean, std = model.predict(table[:150].assign(dose=0.0), return_std=True, noise=False)
    counts = np.bincount(level)
    best = np.bincount(level, y - np.sin(dose)) / (counts + 0.7**2)
    assert rmse(mean, best) < 0.15
    assert np.median(std[counts == 1]) == pytest.approx((1 + 0.7**-2) ** -0.5, rel=0.25)
    unseen = model.predict(table[:1].assign(variety="new"), return_std=True, noise=False)[1]
    assert unseen[0] > 0.8


@pytest.mark.usefixtures("short_blocks")
class TestBeyondTheKeptRows:
    def test_no_more_are_kept_than_a_sample_has(self):
        model = DeepGPRegressor(n_members=0).fit(*survey(1000))
        assert {len(leaf.gp.model.y) for leaf in fitted_of(model).leaves} == {300}

    def test_a_rare_level_in_a_long_file_is_known(self, tmp_path):
        x, y = survey(3000)
        site = np.where(np.arange(3000) == 2900, "island", np.where(x[:, 0] > 0.5, "east", "west"))
        table = pd.DataFrame({"site": site, "a": x[:, 1], "y": y + x[:, 1]})
        table.to_csv(tmp_path / "t.csv", index=False)
        model = DeepGPRegressor(n_members=0).fit(tmp_path / "t.csv", "y")
        assert list(model.flag_rows(table[["site", "a"]][2900:2901])) == [""]

        # A checkpoint of the first release knows its rows by the sample that was then drawn.
        old = Path(__file__).parents[1] / "released/11a66cd/checkpoints/minibatch"
        stream = file_stream(DeepGPRegressor(checkpoint=old), Chunk(tmp_path / "t.csv", "y"), None)
        assert set(stream.sample.x["site"]) == {"east", "west"}

    @pytest.mark.filterwarnings("ignore:Training stopped")
    def test_a_point_mass_in_a_long_file_is_found_and_the_mean_stays_the_mean(self, tmp_path):
        rng = np.random.default_rng(1)
        table = pd.DataFrame({"a": rng.uniform(size=3000)})
        table["y"] = (rng.uniform(size=3000) < table.a) * rng.normal(5 + table.a, 0.3)
        table.to_csv(tmp_path / "t.csv", index=False)
        model = DeepGPRegressor(max_iter=300, random_state=0).fit(tmp_path / "t.csv", "y")
        dist = model.predict_dist(new := pd.DataFrame({"a": [0.2, 0.5, 0.8]}))
        np.testing.assert_allclose(dist.cdf(0), 1 - new.a, atol=0.1)
        np.testing.assert_allclose(dist.mean(), new.a * (5 + new.a), atol=0.55)
