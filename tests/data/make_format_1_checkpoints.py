"""How format-1-checkpoints and format-1-encoder.dw were made. They are never made again."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from fits import FITS, unfitted  # noqa: E402

from deepwarp.persistence.checkpoints import Checkpoint  # noqa: E402
from deepwarp.training import harness  # noqa: E402

harness._PAUSE = harness._WORK = 0
write, records = Checkpoint.write, {}
for name, stage in (("regressor", "member-0"), ("minibatch", "restart-0.minibatches")):
    stages, kept = [], HERE / "format-1-checkpoints" / name

    def copying(self, own, progress, stages=stages, stage=stage, kept=kept):
        write(self, own, progress)
        stages.append(own)
        if stages.count(stage) == 2 and not kept.exists():
            shutil.copytree(self._folder, kept)
            stages.clear()

    Checkpoint.write, data = copying, [a.round(3) for a in FITS[name][2]]
    with tempfile.TemporaryDirectory() as folder:
        model = unfitted(name, checkpoint=folder).fit(*data)
    records[name] = {"data": [a.tolist() for a in data], "writes left": stages}
    records[name]["lower_bound"] = model.lower_bound_
records[name]["embedding"] = model.embedding_.tolist()
model.save(HERE / "format-1-encoder.dw")
(HERE / "format-1-checkpoints" / "answers.json").write_text(json.dumps(records))
