"""One call of a layer, as its translator sees it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tf2ir.frontend.building import half_precision
from tf2ir.frontend.keras.builder import KerasBuilder
from tf2ir.frontend.keras.config import Arguments, Layer
from tf2ir.frontend.keras.structures import leaves_of
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import ConversionError, Dim, Node
from tf2ir.ir.tensor_type import DTYPE_NAMES, Array, DType

# These steer only training or the choice of kernel, or repeat what the inputs and the weights show.
_HARMLESS = re.compile(
    r".*_(initializer|regularizer|constraint)|name|trainable|dtype|autocast|seed|input_(dtype|length|dim|shape)"
    r"|batch_(input_)?shape|lora_(rank|alpha)"
)
_DTYPES = {dtype.name: dtype for dtype in DTYPE_NAMES} | {"bfloat16": np.dtype(np.float32)}
OWN_CLASS = "If the class is your own, give it in custom_objects"
_REQUIRED: Any = object()


class NotTranslatedError(ConversionError):
    """A layer or function that only Keras itself can build."""


@dataclass(eq=False)
class Tensor:
    """A value with its mask. Keras keeps the mask on the object, so a layer that returns its input passes it on."""

    node: Node
    mask: Node | None = None
    is_bfloat16: bool = False


class Walker(Protocol):
    """What a translator may ask of the walk."""

    b: KerasBuilder
    writer: Writer
    is_channels_first: bool

    def apply(self, layer: Layer, arguments: Arguments) -> list[Tensor]: ...
    def has_custom(self, name: str) -> bool: ...
    def apply_function(self, stated: Any, x: Node) -> Node: ...
    def read_state(self, layer: Layer, index: int, stored: Node) -> Node: ...
    def write_state(self, layer: Layer, values: Sequence[Node]) -> None: ...


def dtype_named(name: Any) -> DType:
    """bfloat16 is held as float32."""
    if name not in _DTYPES:
        raise ConversionError(f"the dtype {name} is not supported")
    return _DTYPES[name]


def policy_name(config: dict[str, Any]) -> str | None:
    """A layer's dtype policy, such as `float32`, `mixed_float16` or `int8_from_float32`."""
    policy = config.get("dtype")
    if not isinstance(policy, dict):
        return None if policy is None else str(policy)
    stated = policy["config"]
    return f"{stated['mode']}_from_{stated['source_name']}" if "mode" in stated else str(stated["name"])


class Call:
    """The layer's config, weights and masks. A config key that the translator neither reads nor ignores is an error.

    A key whose value is null counts as left out. `mask` is what Keras would pass under that name.
    """

    def __init__(self, walker: Walker, layer: Layer, arguments: Arguments) -> None:
        self.walker, self.layer, self.arguments = walker, layer, arguments
        self.b, self.writer = walker.b, walker.writer
        self.mask: Any = None
        self.training = False
        self._read: set[str] = set()
        self.quantization, _, policy = (policy_name(layer.config) or "").rpartition("_from_")
        self.is_bfloat16 = policy.endswith("bfloat16") and half_precision.rounds_to_bfloat16()
        # Before layers had policies, they computed in the dtype of their input.
        self.has_policy = "float" in policy and not self.writer.is_standalone
        floats = [x.node.dtype for x in self.inputs if x.node.dtype.kind == "f"] or [np.dtype(np.float32)]
        self.dtype = dtype_named(policy.removeprefix("mixed_")) if self.has_policy else floats[0]

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors in the first argument."""
        return leaves_of(Tensor, self.arguments.positional[:1])

    def inner(self, layer: Layer) -> "Call":
        """For reading a layer that this one wraps, such as a cell."""
        inner = Call(self.walker, layer, self.arguments)
        inner.training = self.training
        return inner

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self._read.add(key)
        value = self.layer.config.get(key)
        if value is None and default is _REQUIRED:
            raise ConversionError(f"the config of {self.layer.class_name} lacks {key!r}. {OWN_CLASS}")
        return default if value is None else value

    def flag(self, key: str, default: bool = _REQUIRED) -> bool:
        return bool(self.get(key, default))

    def number(self, key: str, default: float = _REQUIRED) -> float:
        return float(self.get(key, default))

    def integer(self, key: str, default: int = _REQUIRED) -> int:
        return self.integers(key, 1, default)[0]

    def integers(self, key: str, count: int | None = None, default: Any = _REQUIRED) -> list[int]:
        """One integer stands for `count` of them."""
        value = self.get(key, default)
        values = list(value) if isinstance(value, list | tuple) else [value] * (count or 1)
        if count not in (None, len(values)) or not all(isinstance(n, int | float) and n % 1 == 0 for n in values):
            raise ConversionError(f"{key} must be {count or 'a list of'} integers, not {str(value)[:100]}")
        return list(map(int, values))

    def choice(self, key: str, choices: Collection[str], default: str = _REQUIRED) -> str:
        value = str(self.get(key, default)).lower()
        if value not in choices:
            raise ConversionError(f"{key} is {value!r}, but must be one of {', '.join(choices)}")
        return value

    def is_channels_first(self) -> bool:
        return self.choice("data_format", ("channels_last", "channels_first"), "channels_last") == "channels_first"

    def ignore(self, *keys: str) -> None:
        """Declare that these keys do not change the result."""
        self._read.update(keys)

    def check_all_read(self) -> None:
        stated = (key for key, value in self.layer.config.items() if value is not None and key not in self._read)
        if unread := [key for key in stated if not _HARMLESS.fullmatch(key)]:
            raise ConversionError(
                f"the config of {self.layer.class_name} has {', '.join(map(repr, unread))}, which is not read and may "
                f"change the result. {OWN_CLASS}"
            )

    def array(self, name: str, shape: Sequence[Dim | None] | None = None) -> Array:
        """A weight as it is stored. None, or a dynamic dimension, in `shape` takes any size."""
        array = self.layer.weights[name]
        if shape is not None and (
            array.ndim != len(shape)
            or any(isinstance(size, int) and size != found for size, found in zip(shape, array.shape, strict=True))
        ):
            wanted = ", ".join(str(size) if isinstance(size, int) else "?" for size in shape)
            raise ConversionError(f"its weight {name} must have the shape [{wanted}], but has {list(array.shape)}")
        return array

    def weight(self, name: str, shape: Sequence[Dim | None] | None = None) -> Node:
        return self.constant(self.array(name, shape))

    def constant(self, value: Any) -> Node:
        """In the dtype that the layer computes in."""
        node = half_precision.weights(self.b, value, self.dtype)
        return self.b.to_bfloat16(node) if self.is_bfloat16 else node

    def floats(self, x: Node) -> Node:
        """In the dtype that the layer computes in. A float input has it already."""
        return self.b.cast(x, self.dtype)

    def refuse_training(self) -> None:
        if self.training:
            raise ConversionError("it is called with training=True, so it is random; save the model for inference")
