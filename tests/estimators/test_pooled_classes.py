"""The classifier's forest, its pool with the GPs, and inputs that recur."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from scipy.special import ndtr
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, roc_auc_score

from deepwarp import DeepGPClassifier, load
from deepwarp.analysis.scores import auc_scores, estimate
from deepwarp.estimators.trained import fitted_of
from deepwarp.models.forest import fit_forest


def boxes(n_rows, seed):
    """Three classes that rules on single inputs decide."""
    x = np.random.default_rng(seed).random((n_rows, 5))
    return x, np.where(x[:, 0] > 0.6, 2, (x[:, 1] > 0.3) & (x[:, 2] < 0.7))


def smooth(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, 3))
    return x, rng.random(n_rows) < ndtr(x[:, 0] - x[:, 1] / 2)


def classes_of(model):
    return fitted_of(model).posterior.members[0].posterior


@pytest.fixture(scope="module")
def pooled():
    return DeepGPClassifier().fit(*boxes(200, 0))


def test_the_forest_predicts_as_scikit_learns_does():
    (x, y), new = boxes(300, 0), boxes(1000, 1)[0]
    forest, out_of_bag = fit_forest(x, np.eye(3)[y])
    peer = RandomForestClassifier(500, criterion="entropy", oob_score=True, random_state=0).fit(
        x, y
    )
    assert np.abs(forest.probabilities(new) - peer.predict_proba(new)).mean() < 0.015
    assert np.abs(out_of_bag - peer.oob_decision_function_).mean() < 0.02


def test_out_of_bag_probabilities_know_nothing_of_their_row():
    x, y = boxes(300, 0)[0], np.random.default_rng(1).integers(2, size=300)
    forest, out_of_bag = fit_forest(x, 3 * np.eye(2)[y])
    assert (
        roc_auc_score(y, out_of_bag[:, 1]) < 0.6 < roc_auc_score(y, forest.probabilities(x)[:, 1])
    )


def test_a_forest_joins_where_rules_decide_and_nowhere_else(pooled):
    new, truth = boxes(1000, 1)
    shallow = DeepGPClassifier(n_members=0).fit(*boxes(200, 0))
    losses = [log_loss(truth, model.predict_proba(new)) for model in (pooled, shallow)]
    assert losses[0] < 0.8 * losses[1] and classes_of(shallow).pool.forest is None
    assert classes_of(DeepGPClassifier().fit(*smooth(200, 0))).pool.forest is None


def test_a_pool_comes_back_from_a_file_and_from_its_settings(pooled, tmp_path):
    new = boxes(50, 1)[0]
    pooled.save(tmp_path / "m.dw")
    for again in load(tmp_path / "m.dw"), DeepGPClassifier(**pooled.settings_).fit(*boxes(200, 0)):
        np.testing.assert_array_equal(again.predict_proba(new), pooled.predict_proba(new))


def test_a_file_whose_tree_runs_in_a_circle_is_refused(pooled, tmp_path):
    pooled.save(tmp_path / "m.dw")
    classes_of(spoiled := load(tmp_path / "m.dw")).pool.forest.left[0] = 0
    spoiled.save(tmp_path / "spoiled.dw")
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "spoiled.dw")


def test_recurring_inputs_keep_their_labels_and_new_inputs_stay_calibrated():
    (x, y), (new, truth) = smooth(150, 0), smooth(2000, 1)
    rows = np.r_[np.arange(150), np.random.default_rng(0).integers(100, size=200)]
    model, plain = DeepGPClassifier().fit(x[rows], y[rows]), DeepGPClassifier().fit(x, y)
    assert (model.predict(x[:100]) == y[:100]).mean() > 0.97 and classes_of(plain).known is None
    losses = [log_loss(truth, each.predict_proba(new)) for each in (model, plain)]
    assert losses[0] < 1.06 * losses[1]


def test_a_long_table_of_classes_gets_neighbours():
    new, truth = smooth(2000, 1)
    model = DeepGPClassifier().fit(*smooth(2200, 0))
    assert set(model.members_.model) == {"neighbours GP"}
    best = log_loss(truth, ndtr(new[:, 0] - new[:, 1] / 2))
    assert log_loss(truth, model.predict_proba(new)) < 1.02 * best


def test_the_auc_is_scikit_learns_and_its_error_that_of_repeats():
    def sample(seed):
        x, y = smooth(300, seed)
        return x[:, 0].round(1), y.astype(int)

    p, y = sample(0)
    value, error = estimate(auc_scores(p, y))
    assert value == pytest.approx(roc_auc_score(y, p))
    assert error == pytest.approx(
        np.std([roc_auc_score(*sample(s)[::-1]) for s in range(200)]), 0.2
    )
    assert np.isnan(auc_scores(p, 0 * y)).all()


def test_the_command_prints_the_auc_of_a_long_sorted_table(tmp_path):
    for name, (x, y) in {"few": smooth(80, 0), "many": smooth(20_000, 1)}.items():
        frame = pd.DataFrame(x, columns=list("abc")).assign(y=np.where(y, "yes", "no"))
        frame.sort_values("y").to_csv(tmp_path / f"{name}.csv", index=False)
    assert "AUC" in run(f"fit {tmp_path}/few.csv --target y -o {tmp_path}/m.dw")[1]
    scores = json.loads(run(f"evaluate {tmp_path}/m.dw {tmp_path}/many.csv --json")[1])
    p = load(tmp_path / "m.dw").predict_proba(frame[list("abc")])[:, 1]
    assert scores["auc"] == pytest.approx(roc_auc_score(y, p), abs=1e-6)
