import pytest
from fits import fit
from helpers import DATA, compilations

from deepwarp import load
from deepwarp.runtime import memory


@pytest.fixture(autouse=True)
def _four_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 4e9)


@pytest.mark.parametrize(
    ("kind", "arguments", "remedy"),
    [
        ("regressor", {"width": 10**6}, "width"),
        ("regressor", {"n_train_samples": 10**8}, "n_train_samples"),
        ("regressor", {"n_predict_samples": 10**8}, "n_predict_samples"),
        ("regressor", {"n_layers": 10**6}, "n_layers"),
        ("regressor", {"width": 20_000, "n_members": 16, "n_jobs": 16}, "n_jobs"),
        ("classifier", {"width": 10**6}, "width"),
        ("collapsed", {"n_predict_samples": 10**8}, "n_predict_samples"),
        ("lvm", {"latent_dims": 10**5}, "latent_dims"),
        ("minibatch", {"latent_dims": 10**5}, "latent_dims"),
    ],
)
def test_settings_that_cannot_fit_are_refused_before_any_work(kind, arguments, remedy):
    message = rf"need about [\d,.e+]+ GB of memory, and there are 4.0 GB. Lower .*{remedy}"
    with compilations() as seen, pytest.raises(ValueError, match=message):
        fit(kind, **arguments)
    assert not seen


def test_a_model_that_is_too_large_for_this_machine_opens_and_says_so(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e3)
    monkeypatch.setattr(memory, "_SMALL", 0)
    model = load(DATA / "format-1-blend.dw")
    with pytest.raises(ValueError, match="predictions need about"):
        model.predict([[0.0] * model.n_features_in_])
