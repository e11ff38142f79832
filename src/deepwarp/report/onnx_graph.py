"""The copy of a model as an ONNX graph, with an input for each of the table's columns."""

import json
from importlib.util import find_spec
from typing import TYPE_CHECKING, final

import numpy as np

import deepwarp
from deepwarp.analysis.distillation.network import Network
from deepwarp.analysis.distillation.teacher import SUMMARIES
from deepwarp.data.columns.kinds import Boolean
from deepwarp.report.handover import SIGNATURE, Handover

if TYPE_CHECKING:
    pass

_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8  # Runtimes since 2022 read these.
_MIXTURE_TOLERANCE = 0.01  # of the total


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise ValueError(
            "To write ONNX, install its extra. In your clone of deepwarp, run: "
            "pip install '.[onnx]'"
        )


@final
class _Graph:
    """Calling it adds a node, and returns the name of its result. An array becomes a constant."""

    def __init__(self) -> None:
        import onnx

        self._onnx, self.nodes = onnx, list[onnx.NodeProto]()
        self.constants = list[onnx.TensorProto]()
        self.inputs, self.outputs = list[onnx.ValueInfoProto](), list[onnx.ValueInfoProto]()

    def __call__(
        self, operator: str, *inputs: str | np.ndarray, name: str = "", **options: object
    ) -> str:
        names = [own if isinstance(own, str) else self._constant(own) for own in inputs]
        name, domain = (
            name or f"deepwarp/{len(self.nodes)}",
            "ai.onnx.ml" * (operator == "LabelEncoder"),
        )
        self.nodes.append(
            self._onnx.helper.make_node(
                operator, names, [name], None, None, domain, None, **options
            )
        )
        return name

    def cast(self, value: str, dtype: type) -> str:
        return self("Cast", value, to=self._type(dtype))

    def input(self, name: str, dtype: type) -> str:
        self.inputs.append(
            self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["rows"])
        )
        return name

    def output(self, name: str, value: str, dtype: type, *sizes: int) -> None:
        """An output gives way to a column of the same name."""
        while name in (own.name for own in (*self.inputs, *self.outputs)):
            name = f"predicted_{name}"
        shape: list[str | int] = ["rows", *sizes]
        self("Identity", value, name=name)
        self.outputs.append(
            self._onnx.helper.make_tensor_value_info(name, self._type(dtype), shape)
        )

    def any(self, flags: str) -> str:
        """Whether any of a row's flags is set, as (rows, 1)."""
        return self.cast(self("ReduceMax", self.cast(flags, np.float32), axes=[1]), np.bool_)

    def _constant(self, values: np.ndarray) -> str:
        name = f"deepwarp/constant {len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(values, name))
        return name

    def _type(self, dtype: type) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def render(handover: Handover) -> bytes:
    from onnx import helper

    node = _Graph()
    x = _inputs(node, handover)
    is_unknown = node.any(node("IsNaN", node.cast(x, np.float32)))
    y = node("Where", is_unknown, np.array(np.nan), _network(node, handover.student.network, x))
    if handover.classes is None:
        prefixes = [f"{name}_" for name in handover.targets] if len(handover.targets) > 1 else [""]
        for k, name in enumerate(prefix + summary for prefix in prefixes for summary in SUMMARIES):
            node.output(name, node("Gather", y, np.array(k), axis=1), np.float64)
    else:
        p, labels = (
            node("Div", y, node("ReduceSum", y, np.array([1]))),
            np.array([*handover.classes, ""], object),
        )
        likeliest = node("ArgMax", node.cast(p, np.float32), axis=1)
        chosen = node("Where", is_unknown, np.array(len(labels) - 1), likeliest)
        node.output(
            "predicted", node("Gather", labels, node("Squeeze", chosen, np.array([1]))), object
        )
        node.output("probabilities", p, np.float64, len(handover.classes))
    is_outside = node("Or", is_unknown, _is_outside(node, handover, x))
    node.output("outside", node("Squeeze", is_outside, np.array([1])), np.bool_)
    graph = helper.make_graph(node.nodes, "model", node.inputs, node.outputs, node.constants)
    model = helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        producer_name=SIGNATURE,
        producer_version=deepwarp.__version__,
        doc_string=str(handover.student.fidelity),
    )
    helper.set_model_props(
        model, {key: json.dumps(value) for key, value in _facts(handover).items()}
    )
    return bytes(model.SerializeToString())


def _inputs(node: _Graph, handover: Handover) -> str:
    """Return the controls' values, (rows, controls). An unknown level is NaN."""
    columns = []
    for control in handover.controls:
        name, levels = handover.name(control), handover.levels(control)
        if isinstance(handover.encoding.columns[control.column], Boolean):
            value = node.input(name, np.bool_)
        elif levels is None:
            value = node.input(name, np.float64)
        else:
            codes = {
                "keys_strings": levels,
                "values_floats": np.arange(len(levels), dtype=float).tolist(),
            }
            value = node("LabelEncoder", node.input(name, object), default_float=np.nan, **codes)
        columns.append(node("Unsqueeze", node.cast(value, np.float64), np.array([1])))
    return node("Concat", *columns, axis=1)


def _network(node: _Graph, network: Network, x: str) -> str:
    """Runtimes have the hyperbolic functions in float32 alone."""
    (source, period, centre, width, limit), layers, link = network
    u = node("Gather", x, source, axis=1)
    if period.any():
        u = node(
            "Where",
            period > 0,
            node("Mod", node("Add", u, 2.0**20 * period), np.where(period > 0, period, 1), fmod=1),
            u,
        )
    h = node("Asinh", node.cast(node("Div", node("Sub", u, centre), width), np.float32))
    h = node("Min", node("Max", h, -limit.astype(np.float32)), limit.astype(np.float32))
    for k, layer in enumerate(layers):
        if k:
            h = node(
                "Add", h, node("Sqrt", node("Add", node("Mul", h, h), np.ones((), np.float32)))
            )
        h = node("Gemm", h, layer[:-1], layer[-1])
    y = node("Add", node("Mul", node.cast(node("Sinh", h), np.float64), link.scale), link.centre)
    if link.is_whole.any():
        y = node(
            "Where", link.is_whole, node.cast(node("Ceil", node.cast(y, np.float32)), np.float64), y
        )
    return node("Min", node("Max", y, link.low), link.high)


def _is_outside(node: _Graph, handover: Handover, x: str) -> str:
    low, high = np.array([(control.low, control.high) for control in handover.controls], float).T
    is_outside = node.any(node("Or", node("Less", x, low), node("Greater", x, high)))
    if handover.mixture is None:
        return is_outside
    parts, total = handover.mixture
    sums = node("ReduceSum", node("Gather", x, np.array(parts), axis=1), np.array([1]))
    excess = node("Abs", node("Sub", sums, np.array(total)))
    return node("Or", is_outside, node("Greater", excess, np.array(_MIXTURE_TOLERANCE * total)))


def _facts(handover: Handover) -> dict[str, object]:
    inputs = {handover.name(c): handover.levels(c) or (c.low, c.high) for c in handover.controls}
    if handover.classes is not None:
        return {"inputs": inputs, "classes": handover.classes}
    return {"inputs": inputs, "targets": handover.targets, "confidence": handover.confidence}
