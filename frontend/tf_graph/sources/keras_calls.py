"""Works out what a Keras model is called with, and traces that call."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from tf2ir.frontend.options import InputSpec
from tf2ir.frontend.tf_graph.sources.live import TRACING_ADVICE, ask_for_dtypes, tracing
from tf2ir.ir.errors import ConversionError, Remedy

_INTEGERS = ("int64", "int32", "uint8")


class KerasTrace(NamedTuple):
    """A ConcreteFunction, and its ends' names. `layer_results` has, for some layers, the tensors of each call."""

    function: Any
    inputs: list[str]
    outputs: list[str]
    layer_results: Mapping[str, list[list[Any]]]
    owner: object
    """Of the variables, which the function holds only weakly."""


class KerasCall:
    """A model's call with `training=False`, on a flat list of named inputs."""

    def __init__(self, model: Any, given: Mapping[str, InputSpec]) -> None:
        import tensorflow as tf

        self._model, self._tf = model, tf
        given = {name.removesuffix(":0"): spec for name, spec in given.items()}
        self._results_of_layers: dict[str, list[list[Any]]] = {}
        self._is_guessed = False
        self._was_called = bool(model.built)
        self._shapes_called_with: list[Any] = []
        if declared := getattr(model, "inputs", None):
            structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
            self.arguments = [structure if tf.nest.is_nested(structure) else _one_or_all(declared)]
            self.inputs = {x.name: InputSpec(tuple(x.shape), tf.as_dtype(x.dtype).name) for x in declared}
        else:
            self.arguments, self.inputs = self._undeclared(given)

    def _undeclared(self, given: dict[str, InputSpec]) -> tuple[list[Any], dict[str, InputSpec]]:
        """The arguments of the model's first call, if it had one, with what the caller says of them."""
        nest = self._tf.nest
        arguments = _recorded_arguments(self._model, self._tf)
        paths = nest.flatten(_paths(arguments if len(arguments) != 1 else arguments[0], ()))
        recorded = dict(zip(paths, nest.flatten(arguments), strict=True))
        if not given.keys() <= recorded.keys():
            if len(given) == len(recorded) and not any(isinstance(argument, Mapping) for argument in arguments):
                recorded = dict(zip(given, recorded.values(), strict=True))
            elif not recorded or all(spec.shape is not None for spec in given.values()):
                is_apart = len(given) == required_arguments(self._model) > 1
                arguments = list(given) if is_apart else [_one_or_all(list(given))]
                recorded, self._is_guessed = dict.fromkeys(given, self._tf.TensorSpec(None)), True
        inputs = {}
        for name, spec in recorded.items():
            stated = given.get(name, InputSpec(None))
            shape = None if spec.shape.rank is None else tuple(spec.shape)
            self._shapes_called_with.append(shape)
            # Keras 2 records the dtypes of a call. Keras 3 records only its shapes.
            dtype = spec.dtype.name if shape is not None and hasattr(self._model, "save_spec") else None
            opened = shape and (None, *shape[1:])
            inputs[name] = InputSpec(opened if stated.shape is None else stated.shape, stated.dtype or dtype)
        if not inputs or any(spec.shape is None for spec in inputs.values()):
            raise ConversionError("it does not know its inputs", remedy=TRACING_ADVICE)
        return arguments, inputs

    def trace(self, layer_names: Collection[str]) -> KerasTrace:
        """An input of unknown dtype is float32, if whole numbers would be treated alike."""
        unknown = [name for name, spec in self.inputs.items() if spec.dtype is None]
        try:
            with tracing(), self._recording(layer_names):
                function = self._traced({})
            results = dict(self._results_of_layers)
        except ConversionError as error:
            if self._is_guessed:  # it takes no tensor and no list, so perhaps a dict
                self._is_guessed, self.arguments = False, [{name: name for name in self.inputs}]
                self.inputs = dict(sorted(self.inputs.items()))
                self._shapes_called_with = [None] * len(self.inputs)
                with suppress(ConversionError):
                    return self.trace(layer_names)
            if unknown:
                error.remedy = Remedy("if it takes no float32, ", *ask_for_dtypes(self.inputs, unknown).parts)
            raise
        if self._was_called and unknown and self._depends_on_dtypes(function, unknown):
            raise ConversionError(
                "it treats integers otherwise than floats, and Keras does not record which it was called with",
                remedy=ask_for_dtypes(self.inputs, unknown),
            )
        return KerasTrace(function, list(self.inputs), self._output_names(function), results, self._model)

    def _output_names(self, function: Any) -> list[str]:
        if isinstance(function.structured_outputs, Mapping):
            return []
        count, model = len(function.outputs), self._model
        if hasattr(model, "add") and count == 1:  # a Sequential
            return [model.layers[-1].name]
        names = list(getattr(model, "output_names", None) or [])
        return names if len(names) == count else [f"output_{k}" for k in range(count)]

    @contextmanager
    def _recording(self, names: Collection[str]) -> Iterator[None]:
        """Note what the named layers give. Only a layer's `call` sees its tensors, so it is wrapped meanwhile."""

        def recorded(name: str, call: Any) -> Any:
            @wraps(call)
            def record(*args: Any, **kwargs: Any) -> Any:
                result = call(*args, **kwargs)
                tensors = self._tf.nest.flatten(result)
                if self._tf.compat.v1.get_default_graph().name != "scratch_graph":  # where Keras infers shapes
                    self._results_of_layers.setdefault(name, []).append(tensors)
                return result

            return self._tf.autograph.experimental.do_not_convert(record)

        with ExitStack() as stack:
            for layer in self._model._flatten_layers(include_self=False):
                if layer.name in names:
                    own = vars(layer)
                    stack.callback(own.update, {"call": own["call"]} if "call" in own else {})
                    stack.callback(own.pop, "call")
                    own["call"] = recorded(layer.name, layer.call)
            yield

    def _traced(self, dtypes: Mapping[str, str]) -> Any:
        tf = self._tf

        def call(*tensors: Any) -> Any:
            self._results_of_layers.clear()  # a first call, which makes the variables, is traced twice
            return self._model(*tf.nest.pack_sequence_as(self.arguments, tensors), training=False)

        specs = [tf.TensorSpec(x.shape, x.dtype or dtypes.get(name, "float32")) for name, x in self.inputs.items()]
        return tf.function(call, autograph=False).get_concrete_function(*specs)

    def _depends_on_dtypes(self, on_floats: Any, unknown: list[str]) -> bool:
        for x, name in zip(on_floats.inputs, self.inputs, strict=False):
            users = [op for op in x.consumers() if op.type != "Shape"]
            if name in unknown and users and all(op.type == "Cast" and op.outputs[0].dtype.is_integer for op in users):
                return True  # indices, as of an Embedding
        for names in [unknown, *([name] for name in unknown if 1 < len(unknown) <= 8)]:
            agreeing = []
            for dtype in _INTEGERS:
                try:
                    on_integers = self._traced(dict.fromkeys(names, dtype))
                except Exception:  # the model's own code refuses this dtype, so it was called with another
                    continue
                # With the same ops and scales as a wider integer that agrees, it could differ only by overflow.
                ops = [_work_of(op) for op in on_integers.graph.get_operations() if op.type != "Cast"]
                if ops not in agreeing and not self._agree(on_floats, on_integers):
                    return True
                agreeing.append(ops)
        return False

    def _agree(self, first: Any, second: Any) -> bool:
        """Whether two traces give the same values on small whole numbers, or else on zeros and ones."""
        shapes = [
            [size or (old[axis] if old and len(old) == len(spec.shape or ()) else None) or (32 if axis else 1)
             for axis, size in enumerate(spec.shape or ())]
            for spec, old in zip(self.inputs.values(), self._shapes_called_with, strict=True)
        ]  # fmt: skip
        for low, high in ((1, 10), (0, 2)):
            random = np.random.default_rng(0)
            values = [random.integers(low, high, shape) for shape in shapes]
            with suppress(self._tf.errors.OpError):
                return all(map(_alike, self._results(first, values), self._results(second, values)))
        return False

    def _results(self, function: Any, values: list[Any]) -> list[Any]:
        tf = self._tf
        feeds = [tf.cast(value, x.dtype) for value, x in zip(values, function.inputs, strict=False)]
        with _state_kept(self._model):
            return [np.asarray(result) for result in tf.nest.flatten(function(*feeds)) if result is not None]


def required_arguments(model: Any) -> int:
    """How many arguments its `call` must be given."""
    parameters = inspect.signature(model.call).parameters.values()
    return sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)


def _work_of(op: Any) -> tuple[str, bytes]:
    """An op's type, with its value if it is a constant of floats."""
    is_scale = op.type == "Const" and op.outputs[0].dtype.is_floating
    return op.type, op.get_attr("value").SerializeToString() if is_scale else b""


def _alike(a: Any, b: Any) -> bool:
    if a.shape != b.shape:
        return False
    scale = np.abs(a[np.isfinite(a)].astype(float)).max(initial=0)
    return np.allclose(a.astype(float), b.astype(float), rtol=0, atol=1e-4 * scale, equal_nan=True)


@contextmanager
def _state_kept(model: Any) -> Iterator[None]:
    saved = [(variable, variable.numpy()) for variable in model.non_trainable_variables]
    try:
        yield
    finally:
        for variable, value in saved:
            variable.assign(value)


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else list(items)


def _recorded_arguments(model: Any, tf: Any) -> list[Any]:
    """The positional arguments of the first call, as nested TensorSpecs."""
    if hasattr(model, "save_spec") and (saved := model.save_spec(dynamic_batch=False)):
        return list(saved[0])

    def specs(shapes: Any) -> Any:
        if isinstance(shapes, Mapping):
            return {key: specs(shape) for key, shape in shapes.items()}
        if shapes is None or all(size is None or isinstance(size, int) for size in shapes):
            return tf.TensorSpec(shapes)
        return [specs(shape) for shape in shapes]

    config = model.get_build_config() or {}
    return [specs(shapes) for shapes in config.get("shapes_dict", config).values() if shapes is not None]


def _paths(structure: Any, path: tuple[str, ...]) -> Any:
    """A name for each leaf: its keys, or `input` and its place."""
    if isinstance(structure, Mapping):
        return {key: _paths(item, (*path, str(key))) for key, item in structure.items()}
    if isinstance(structure, list | tuple):
        return [_paths(item, (*(path or ["input"]), str(place))) for place, item in enumerate(structure)]
    return "_".join(path) or "input"
