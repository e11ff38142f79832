import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from fits import FITS, X, Y, answer, fit, unfitted
from helpers import DATA, sheet
from marks import slow_except

from deepwarp import load
from deepwarp.cli.main import main
from deepwarp.persistence.checkpoints import Checkpoint
from deepwarp.training import context, loop

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class CutError(Exception):
    pass


@pytest.fixture
def writes(monkeypatch):
    """The stages written so far, at every chance. A fit is cut off at `writes.most` of them."""

    class Writes(list):
        most = np.inf

    def write(self, name, progress):
        if len(found) >= found.most:
            raise CutError
        found.append(name)
        real(self, name, progress)

    found, real = Writes(), Checkpoint.write
    monkeypatch.setattr(Checkpoint, "write", write)
    monkeypatch.setattr(context, "_PAUSE", 0)
    monkeypatch.setattr(context, "_WORK", 0)
    return found


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    return folder, fit("regressor", checkpoint=folder)


@pytest.mark.parametrize("name", slow_except(FITS, "regressor", "lvm"))
def test_a_fit_that_is_cut_off_again_and_again_ends_as_an_unbroken_one(name, writes, tmp_path):
    unbroken = fit(name, checkpoint=tmp_path / "unbroken")
    needed, model = len(writes), None
    writes.clear()
    for writes.most in range(2, needed + 2, 2):
        try:
            model = fit(name, checkpoint=tmp_path / "broken")
        except CutError:
            continue
    assert len(writes) == needed > 2  # so nothing was done twice
    np.testing.assert_array_equal(answer(model), answer(unbroken))
    np.testing.assert_array_equal(answer(model), answer(fit(name)))


def test_without_a_seed_the_checkpoint_keeps_the_one_that_was_drawn(tmp_path):
    first, second = (fit("regressor", random_state=None, checkpoint=tmp_path) for _ in range(2))
    np.testing.assert_array_equal(answer(first), answer(second))


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ({"learning_rate": 0.02}, (X, Y), "other settings: learning_rate was 'auto' and is now 0"),
        ({}, (X[1:], Y[1:]), "other data: 200 rows, where these are 199"),
        ({}, (X + [0, 1e-9], Y), "differs in column 'x1'"),  # noqa: RUF005
        ({}, (X, -Y), "differs in the target"),
        ({}, (X, Y, np.arange(1, 201)), "differs in the weights"),
    ],
)
def test_other_data_or_settings_are_refused_by_name(kept, arguments, data, message):
    before = {path: path.read_bytes() for path in kept[0].iterdir()}
    with pytest.raises(ValueError, match=message):
        unfitted("regressor", checkpoint=kept[0], **arguments).fit(*data)
    assert before == {path: path.read_bytes() for path in kept[0].iterdir()}


def test_another_estimator_is_refused(kept):
    with pytest.raises(ValueError, match="is of a DeepGPRegressor, not a DeepGPClassifier"):
        fit("classifier", checkpoint=kept[0])


def test_the_same_numbers_in_other_roles_are_refused(writes, tmp_path):
    writes.most, table = 0, sheet()[1]
    codes = pd.DataFrame({"site": [0, 1, 2, 0] * 50})
    for name, first, second, message in (
        ("regressor", codes, codes.astype("category"), "the kind of 'site'"),
        ("lvm", *({"a": table[:, :cut], "b": table[:, cut:]} for cut in (4, 6)), "the views"),
    ):
        model = unfitted(name, checkpoint=tmp_path / name)
        model._train = lambda *job: None
        with suppress(CutError):
            model.fit(first, Y)
        with pytest.raises(ValueError, match=message):
            model.fit(second, Y)


def test_a_damaged_stage_is_done_again(kept, tmp_path):
    path = shutil.copytree(kept[0], tmp_path / "c") / "member-0.checkpoint"
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.warns(UserWarning, match="is damaged, so that stage starts afresh"):
        model = unfitted("regressor", checkpoint=path.parent).fit(X, Y)
    np.testing.assert_array_equal(answer(model), answer(kept[1]))


def test_an_unwritable_folder_is_found_before_training(tmp_path, monkeypatch):
    monkeypatch.delattr(loop, "AdamTrainer")
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot keep a checkpoint"):
        fit("regressor", checkpoint=tmp_path / "file" / "c")


def test_a_disk_that_fills_up_costs_neither_the_fit_nor_the_checkpoint(
    kept, writes, tmp_path, monkeypatch
):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    writes.most = 2
    with pytest.raises(CutError):
        fit("regressor", checkpoint=tmp_path)
    before, writes.most = {path: path.read_bytes() for path in tmp_path.iterdir()}, np.inf
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="No space left.*The fit goes on"):
        model = unfitted("regressor", checkpoint=tmp_path).fit(X, Y)
    np.testing.assert_array_equal(answer(model), answer(kept[1]))
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.warns(UserWarning, match="goes on without a checkpoint"):
        model = unfitted("regressor", checkpoint=tmp_path / "later").fit(X, Y)
    np.testing.assert_array_equal(answer(model), answer(kept[1]))


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it sends signals")
def test_the_command_survives_ctrl_c_and_kill_9(tmp_path):
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y}).to_csv(tmp_path / "t.csv", index=False)
    words = f"fit {tmp_path}/t.csv --target y --holdout 0 --n-inducing 16 --batch-size 64"
    words = f"{words} --likelihood gaussian --max-iter 3000 --no-early-stopping -o".split()
    resumed = [*words, str(tmp_path / "m.dw"), "--checkpoint", str(tmp_path / "c")]
    stage, stored = tmp_path / "c" / "member-0.checkpoint", 0
    eager = "from deepwarp.training import context; context._PAUSE = context._WORK = 0; "
    eager += "import signal as s; s.signal(s.SIGINT, s.default_int_handler); "  # off under `&`
    eager += "from deepwarp.cli.main import main; main()"
    for sign, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        with subprocess.Popen([sys.executable, "-c", eager, *resumed], stderr=-1) as process:
            while process.poll() is None and not (stage.exists() and _steps(stage) > stored):
                time.sleep(0.02)
            process.send_signal(sign)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == code
        assert stored < _steps(stage) < 3000
        stored = _steps(stage)
    for command in (resumed, [*words, str(tmp_path / "unbroken.dw")]):
        with pytest.raises(SystemExit, match="0"):
            main(command)
    assert (tmp_path / "m.dw").read_bytes() == (tmp_path / "unbroken.dw").read_bytes()


def _steps(stage):
    return len(Checkpoint(stage.parent, writes=False).read(stage.stem)["curve"])


@pytest.mark.parametrize("name", ["regressor", "minibatch"])
def test_released_checkpoints_are_taken_up(name, writes, tmp_path):
    source = DATA / "format-1-checkpoints"
    record = json.loads((source / "answers.json").read_text())[name]
    model = unfitted(name, checkpoint=shutil.copytree(source / name, tmp_path / name))
    model.set_params(**{"n_init": "auto"} if name == "minibatch" else {})
    model.fit(*map(np.array, record["data"]))
    assert writes == record["writes left"]
    assert model.lower_bound_ == pytest.approx(record["lower_bound"], rel=1e-2)


def test_a_released_model_with_an_encoder_gives_its_answers():
    record = json.loads((DATA / "format-1-checkpoints" / "answers.json").read_text())["minibatch"]
    model = load(DATA / "format-1-encoder.dw")
    np.testing.assert_allclose(model.transform(record["data"][0]), record["embedding"], atol=1e-8)
