"""Writes TFLite files with LiteRT's own schema, and runs them on its reference kernels."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import tf2ir


@dataclass
class Spec:
    """A tensor's type. `scale` and `zero_point` may be lists, along `axis`."""

    dtype: object = np.float32
    scale: object = None
    zero_point: object = 0
    axis: int = 0


FLOAT = Spec()


def options(kind, **fields):
    made = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


@dataclass
class File:
    """A model under construction. New tensors and operators go to the last subgraph that was begun."""

    feeds: dict = field(default_factory=dict)

    def __post_init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.begin()

    def begin(self):
        self.graph = graph = schema.SubGraphT()
        graph.tensors, graph.inputs, graph.outputs, graph.operators = [], [], [], []
        self.model.subgraphs.append(graph)
        return len(self.model.subgraphs) - 1

    def tensor(self, spec=FLOAT, shape=(), data=None, name=None, **fields):
        tensor = schema.TensorT()
        dtype = spec.dtype if isinstance(spec.dtype, str) else np.dtype(spec.dtype).name
        tensor.type, tensor.shape = getattr(schema.TensorType, dtype.upper()), list(shape)
        tensor.name = f"t{len(self.graph.tensors)}" if name is None else name
        if spec.scale is not None:
            tensor.quantization = qparams = schema.QuantizationParametersT()
            qparams.scale, qparams.quantizedDimension = np.atleast_1d(np.float32(spec.scale)), spec.axis
            qparams.zeroPoint = np.broadcast_to(spec.zero_point, qparams.scale.shape).astype(np.int64)
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(np.asarray(data).tobytes(), np.uint8)
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, array, spec=None):
        array = as_array(array)
        return self.tensor(spec or Spec(array.dtype), array.shape, array)

    def input(self, array, spec=None, **fields):
        array = as_array(array)
        self.graph.inputs.append(index := self.tensor(spec or Spec(array.dtype), array.shape, **fields))
        if self.graph is self.model.subgraphs[0]:
            self.feeds[self.graph.tensors[index].name] = array
        return index

    def op(self, name, inputs, result=FLOAT, settings=None, intermediates=None, custom=False):
        """An input is a tensor's index, None, or the array of a constant. A list of results gives a list."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, "CUSTOM" if custom else name)
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), name if custom else None
        operator.opcodeIndex, operator.intermediates = len(self.model.operatorCodes), intermediates
        operator.inputs = [-1 if x is None else x if type(x) is int else self.constant(x) for x in inputs]
        specs = result if isinstance(result, list) else [result]
        operator.outputs = [spec if type(spec) is int else self.tensor(spec) for spec in specs]
        if custom:
            operator.customOptions = list(settings or b"")
        elif settings is not None:
            kind = type(settings).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), settings
            else:
                operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), settings
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs
        return operator.outputs if isinstance(result, list) else operator.outputs[0]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (path := folder / "model.tflite").write_bytes(self.content())
        return path

    def on_litert(self, calls=None, kernels="BUILTIN_REF"):
        """The outputs by name; for `calls`, a list of feeds, those of each call in turn."""
        resolver = litert.OpResolverType[kernels]
        runner = litert.Interpreter(model_content=self.content(), experimental_op_resolver_type=resolver)
        for port in runner.get_input_details():
            runner.resize_tensor_input(port["index"], (calls or [self.feeds])[0][port["name"]].shape)
        runner.allocate_tensors()
        results = []
        for feeds in calls or [self.feeds]:
            for port in runner.get_input_details():
                runner.set_tensor(port["index"], feeds[port["name"]])
            runner.invoke()
            results.append({port["name"]: runner.get_tensor(port["index"]) for port in runner.get_output_details()})
        return results if calls else results[0]


def as_array(value):
    """Python's numbers get 32 bits."""
    array = np.asarray(value)
    is_own = isinstance(value, np.ndarray | np.generic) or array.dtype == bool
    return array if is_own else array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def assert_close(results, expected, tolerance=2e-5):
    """Integers must be equal, and floats within a share of the largest."""
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":
            room = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(results[name], wanted, 0, room, strict=True)
        else:
            np.testing.assert_array_equal(results[name], wanted, strict=True)


def check(file, folder, expected=None, tolerance=2e-5, **conversion):
    """Compares LiteRT with the reference kernels on the faithful import, and the fast ones after the passes."""
    path, expected = file.save(folder), expected or file.on_litert()
    faithful = tf2ir.convert(path, optimize=False, **conversion)
    assert_close(tf2ir.run(faithful, file.feeds, reference=True), expected, tolerance)
    graph = tf2ir.passes.optimize(faithful)
    assert_close(tf2ir.run(graph, file.feeds), expected, tolerance)
    return graph
