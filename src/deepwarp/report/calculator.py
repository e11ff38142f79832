"""The calculator: one page with a control and an effect curve for each input."""

import base64

import numpy as np

from deepwarp.analysis.distillation.points import Control
from deepwarp.report.handover import SIGNATURE, Handover
from deepwarp.report.templating import render_page

_LOG_RATIO = 100  # An input whose range spans this factor gets a log scale.


def render(handover: Handover) -> bytes:
    student, network = handover.student, handover.student.network
    model = {
        "inputs": [_input(handover, control) for control in handover.controls],
        "mixture": handover.mixture,
        "targets": handover.targets,
        "classes": handover.classes,
        "basis": {name: values.tolist() for name, values in network.basis._asdict().items()},
        # JSON has no infinity.
        "link": {
            name: np.clip(1.0 * values, -1e300, 1e300).tolist()
            for name, values in network.link._asdict().items()
        },
        "layers": [
            {
                "width": layer.shape[1],
                "weights": base64.b64encode(layer.astype("<f4").tobytes()).decode(),
            }
            for layer in network.layers
        ],
    }
    facts = {"confidence": f"{100 * handover.confidence:g}%", "fidelity": student.fidelity}
    groups = handover.encoding.roles.groups
    return render_page("calculator.html", model=model, groups=groups, signature=SIGNATURE, **facts)


def _input(handover: Handover, control: Control) -> dict[str, object]:
    is_date, start = handover.is_date(control), handover.student.points.typical[control.column]
    is_log = 0 < _LOG_RATIO * control.low < control.high and not is_date
    return {
        "name": handover.name(control),
        "levels": handover.levels(control),
        "isDate": is_date,
        "isLog": bool(is_log),
        "isWhole": bool(control.is_whole),
        "start": float(start),
        **{end: getattr(control, end) for end in ("low", "high", "least", "most")},
    }
