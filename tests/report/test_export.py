"""Exported copies, as onnxruntime and a real browser run them, against Python's numbers."""

import base64
import json
import os
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from commands import run
from playwright.sync_api import sync_playwright
from sklearn.pipeline import make_pipeline

from deepwarp import DeepGPClassifier, DeepGPRegressor, export
from deepwarp.analysis.distillation import student
from deepwarp.analysis.distillation.network import squareplus
from deepwarp.analysis.distillation.training import Examples, Trainer, Whitening
from deepwarp.estimators.trained import fitted_of
from deepwarp.report import calculator, onnx_graph
from deepwarp.report.handover import Handover

NAME, LEVEL = "dose </script><b>", '<img src=x onerror="window.ran=1">'
KINDS = ["a", LEVEL, "c"]


def table(n, seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 60, n), "D")
    columns = {NAME: rng.uniform(1, 9, n).round(3), "kind": rng.choice(KINDS, n), "day": days}
    return pd.DataFrame(columns | {"mean": rng.integers(2, 30, n), "wet": rng.random(n) < 0.5})


def response(x):
    signal = np.sin(x[NAME] / 2) + 0.5 * (x.kind == "a") + x["mean"] / 30 + 0.3 * x.wet
    return np.exp(0.5 * signal + np.random.default_rng(0).normal(0, 0.2, len(x))).rename("gain")


def handover_of(model, targets, classes=None):
    found = student.distil(fitted_of(model), 0.9, of_classes=bool(classes), verbose=False)
    return Handover(found, fitted_of(model).encoding, targets, classes, 0.9)


@pytest.fixture(scope="module")
def model():
    return DeepGPRegressor(n_members=0, time=None, random_state=0).fit(
        x := table(70, 0), response(x)
    )


@pytest.fixture(scope="module")
def handover(model):
    return handover_of(model, ["gain"])


def by_onnx(content, x):
    onnx.checker.check_model(onnx.load_from_string(content), full_check=True)
    session, feed = onnxruntime.InferenceSession(content), {}
    for own in session.get_inputs():
        cells = x[own.name]
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0)) / pd.Timedelta(days=1)
        feed[own.name] = cells.to_numpy(
            {"tensor(double)": float, "tensor(bool)": bool}.get(own.type, object)
        )
    return dict(
        zip([own.name for own in session.get_outputs()], session.run(None, feed), strict=True)
    )


def errors(got, distribution, confidence, prefix=""):
    wanted = [distribution.mean(), distribution.std(), *distribution.interval(confidence)]
    names = [prefix + name for name in ("mean", "std", "lower", "upper")]
    return np.max(np.abs([got[name] for name in names] - np.array(wanted)) / wanted[1], axis=0)


def test_onnx_follows_the_model_on_new_rows_and_marks_strange_ones(model, handover):
    got = by_onnx(content := onnx_graph.render(handover), x := table(500, 1))
    got["mean"] = got["predicted_mean"]
    assert np.mean(errors(got, model.predict_dist(x), 0.9) <= 0.1) >= 0.99
    assert np.array_equal(got["outside"], ["outside" in flag for flag in model.flag_rows(x)])
    strange = table(70, 0)[:4].assign(kind=["a", "new", "a", "a"], **{NAME: [5, 5, np.nan, 12]})
    got = by_onnx(content, strange)
    assert got["outside"].tolist() == [False, True, True, True]
    assert np.isnan(got["upper"]).tolist() == [False, True, True, False]


def test_neither_file_holds_the_training_rows(handover):
    page = calculator.render(handover).decode()
    stored = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    numbers = [np.frombuffer(base64.b64decode(own["weights"]), "<f4") for own in stored["layers"]]
    constants = onnx.load_from_string(onnx_graph.render(handover)).graph.initializer
    numbers += [onnx.numpy_helper.to_array(own).ravel() for own in constants]
    numbers = np.concatenate([*numbers, *stored["basis"].values()], dtype=float)
    doses = table(70, 0)[NAME].to_numpy()
    assert np.isclose(doses[:, None], numbers, 1e-7, 0).any(axis=1).sum() <= 3


@pytest.fixture(scope="module")
def browser():
    if (
        path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    ) is None:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    context, faults = browser.new_context(offline=True, viewport={"width": 360, "height": 700}), []

    def visit(content):
        (path := tmp_path / "calculator.html").write_bytes(content)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url == path.as_uri() or faults.append(asked.url))
        page.goto(path.as_uri())
        page.wait_for_selector("circle.mark")
        return page

    yield visit
    context.close()
    assert faults == []


def shown(page):
    text = page.inner_text(".value") + " " + page.inner_text(".interval b")
    return [float(number) for number in re.findall(r"-?[\d.]+", text.replace(",", ""))]


def test_the_calculator_shows_the_models_numbers_and_keeps_text_as_text(model, handover, visit):
    page, rows = visit(calculator.render(handover)), table(70, 0)[:3]
    distribution = model.predict_dist(rows)
    for k, row in rows.iterrows():
        page.fill("#input-0", str(row[NAME]))
        page.select_option("#input-1", label=row.kind)
        page.fill("#input-2", f"{row.day:%Y-%m-%d}")
        page.fill("#input-3", str(row["mean"]))
        page.select_option("#input-4", label="yes" if row.wet else "no")
        own = distribution[k]
        np.testing.assert_allclose(
            shown(page), [own.mean(), *own.interval(0.9)], atol=0.1 * own.std()
        )
    exact = handover.student.network(np.array([page.evaluate("x")]))[0]
    np.testing.assert_allclose(
        page.evaluate("predictorNear(x.map(Math.round))(x)"), exact, rtol=1e-5
    )
    assert page.inner_text("label[for=input-0]") == NAME and "90%" in page.inner_text(".interval")
    assert page.evaluate("window.ran") is None and page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_it_works_by_keyboard_redraws_the_other_curves_and_marks_the_outside(handover, visit):
    page = visit(calculator.render(handover))
    before, curve = shown(page), page.locator("polyline").last.get_attribute("points")
    for key in ("Tab", "Tab", "Tab", "End"):  # These pass the button and the field to the slider.
        page.keyboard.press(key)
    page.evaluate("new Promise(requestAnimationFrame)")
    assert float(page.input_value("#input-0")) == pytest.approx(table(70, 0)[NAME].max(), abs=0.01)
    assert shown(page) != before and page.locator("polyline").last.get_attribute("points") != curve
    assert page.is_hidden("#notice")
    page.fill("#input-0", "10")
    assert f"Outside the data: {NAME}" in page.inner_text("#notice") and len(shown(page)) == 3
    for text in ("1000", ""):
        page.fill("#input-0", text)
        assert "No prediction" in page.inner_text("#notice") and shown(page) == []
    page.click("#reset")
    assert shown(page) == before


def test_a_classifier_of_mixtures(visit):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(100 * rng.dirichlet(np.ones(3), 260), columns=list("abc"))
    y = np.where(x.a + rng.normal(0, 15, 260) > 35, "hard", "soft")
    model = DeepGPClassifier(n_members=0, random_state=0).fit(x[:60], y[:60])
    handover = handover_of(model, ["set"], ["hard", "soft"])
    got = by_onnx(content := onnx_graph.render(handover), x[60:])
    assert np.quantile(np.abs(got["probabilities"] - model.predict_proba(x[60:])), 0.98) < 0.02
    assert np.mean(got["predicted"] == model.predict(x[60:])) > 0.97
    assert by_onnx(content, x[:1] * 0.9)["outside"].all()
    page = visit(calculator.render(handover))
    page.fill("#input-0", "50")
    row = pd.DataFrame(
        [[float(page.input_value(f"#input-{j}")) for j in range(3)]], columns=list("abc")
    )
    assert row.iloc[0].sum() == pytest.approx(100, abs=0.02)
    percent = float(page.locator(".value").first.inner_text()[:-1])
    assert percent == pytest.approx(100 * model.predict_proba(row)[0, 0], abs=3)


@pytest.mark.slow
def test_counts_of_groups_beside_a_second_target(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.random(400), "site": [f"secret {k % 8}" for k in range(400)]})
    y = pd.DataFrame({"eggs": rng.poisson(2 + 6 * x.x), "size": rng.normal(x.x, 0.3)})
    model = DeepGPRegressor(
        likelihood={"eggs": "poisson"}, groups="site", n_members=0, random_state=0
    )
    export(model.fit(x[:80], y[:80]), path := tmp_path / "m.onnx", verbose=False)
    got, distribution = by_onnx(path.read_bytes(), x[80:]), model.predict_dist(x[80:][["x"]])
    assert np.mean(got["eggs_upper"] == distribution.interval(0.95)[1][:, 0]) > 0.98
    assert np.max(np.abs(got["size_mean"] - distribution.mean()[:, 1])) < 0.03
    assert b"secret" not in path.read_bytes()


def test_the_command_prints_the_test_and_replaces_only_its_own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(student, "_STAGES", (student.Stage(8_000, 16, 48, 600, 0, 1),))
    x = np.linspace(0, 1, 30)[:, None]
    model = DeepGPRegressor(n_members=0).fit(x, np.random.default_rng(0).normal(x[:, 0], 0.3))
    model.save("m.dw")
    code, out, _ = run("export m.dw -o c.html")
    assert code == 0 and "fresh points like the data" in out
    assert export(model, "c.html", verbose=False).within >= 0.99
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    assert "was not written by" in run("export m.dw -o mine.html")[2]
    with pytest.raises(FileExistsError, match="force=True"):
        export(model, "mine.html")
    assert "must end in .html" in run("export m.dw -o c.zzz")[2]
    with pytest.raises(ValueError, match="its last step"):
        export(make_pipeline(model), "p.html")
    monkeypatch.setattr(onnx_graph, "find_spec", lambda name: None)
    assert "pip install" in run("export m.dw -o m.onnx")[2]


def test_a_copy_that_fails_is_refused_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(student, "_STAGES", (student.Stage(8_000, 16, 48, 200, 0, 1),))
    x = np.linspace(0, 1, 30)[:, None]
    with pytest.raises(ValueError, match=r"99% are needed\. It has no noise"):
        export(
            DeepGPRegressor(noise=0, n_members=0).fit(x, np.sin(5 * x[:, 0])), tmp_path / "c.html"
        )
    with pytest.raises(ValueError, match="at most 64"):
        export(
            DeepGPRegressor(n_members=0).fit(np.random.default_rng(0).random((9, 65)), range(9)),
            tmp_path / "c.html",
        )
    assert not [*tmp_path.iterdir()]


def test_the_gradients_are_those_of_finite_differences():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(50, 3)).astype(np.float16), rng.normal(0, 0.05, (50, 2))
    trainer = Trainer(batch := Examples(z, y, np.ones_like(y), 0 * y), 4, rng)
    trainer._layers = [rng.normal(0, 0.3, layer.shape) for layer in trainer._layers]

    def loss():
        *hidden, last = trainer.layers(Whitening(np.zeros(3), np.eye(3)))
        h = z.astype(float)
        for layer in hidden:
            h = squareplus(h @ layer[:-1] + layer[-1])
        size = np.abs(h @ last[:-1] + last[-1] - y)
        assert size.max() < 0.3
        return np.sum(0.1 * size**2 / 2 + size**3 / 3)

    for layer, gradient in zip(trainer._layers, trainer._gradients(batch), strict=True):
        before, step = loss(), 1e-7 * rng.normal(size=layer.shape)
        layer += step
        assert loss() - before == pytest.approx(np.sum(gradient * step), rel=1e-3)
