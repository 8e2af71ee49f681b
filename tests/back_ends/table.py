"""The back ends that run the cases. A new one is an entry here, and a list in `refusals/` if it lacks something."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support import engines
from tf2ir.export import onnx_engines


@dataclass(frozen=True)
class BackEnd:
    suffix: str
    load: Callable
    """One of `tests.support.engines`."""
    options: dict = field(default_factory=dict)
    """They go to the exporter of that suffix."""
    needs_pinned_sizes: bool = False
    may_crash: bool = False
    """The engine runs in a child process, whose death is a failure like any other."""
    is_slow: bool = False
    """It gets only the essential dtypes, and pinned sizes only where it refuses dynamic ones."""
    keeps_types: bool = True
    """If not, its results may have other dtypes, and other axes of size 1."""
    tolerance: float = 0
    """For an engine that approximates more than the dtype's own tolerance allows. Integers stay exact."""
    quantization_steps: int = 0
    """How far the integers of a quantized op may be off, in a format that cannot round as LiteRT does."""
    undefined: tuple = ()
    """The cases whose values the engine's own op leaves undefined, as the manual says."""
    needs_a_batch: str = ""
    """A pattern for the cases in which the engine gives an empty result arbitrary sizes, as the manual says."""
    integer_bits: int = 64
    """Fed integers have no more bits than this, for an engine whose limit the manual states."""
    dtypes: str = ""
    """If given, it gets no others."""
    dynamic_dtypes: str = ""
    """The same for dynamic dimensions, which take some engines long to compile."""


def onnx_engine(load, **details):
    """A row for the portable file."""
    usual = {"may_crash": True, "keeps_types": False, "tolerance": 1e-4, "quantization_steps": 1}
    return BackEnd(".onnx", load, dtypes="f32 i32 i8 bool", **usual, **details)


OVERFLOWS = ("quantize_ties_away_beyond_int32",)
BACK_ENDS = {
    "tfir": BackEnd(".tfir", engines.reference_runtime),
    "fast_runtime": BackEnd(".tfir", engines.fast_runtime),
    "onnx_runtime": BackEnd(".onnx", engines.onnx_runtime, quantization_steps=1),
    "onnx_runtime_opset_11": BackEnd(".onnx", engines.onnx_runtime, {"opset": 11}, quantization_steps=1),
    "openvino": onnx_engine(onnx_engines.openvino, integer_bits=24, dynamic_dtypes="f32"),
    "opencv": onnx_engine(onnx_engines.opencv, needs_pinned_sizes=True),
    "tract": onnx_engine(onnx_engines.tract, needs_pinned_sizes=True),
    "tensorrt": BackEnd(
        ".onnx",
        engines.tensorrt_by_its_rules,
        {"target": "tensorrt", "opset": 19},
        may_crash=True,
        quantization_steps=1,
        dtypes="f32 i32 i8 u8 bool",
    ),
    "tensorflow": BackEnd(".pb", engines.tensorflow),
    "litert": BackEnd(
        ".tflite", engines.litert, may_crash=True, undefined=OVERFLOWS, needs_a_batch="conv|depth", quantization_steps=1
    ),
    "litert_reference": BackEnd(".tflite", engines.litert_reference, may_crash=True, undefined=OVERFLOWS),
    "iree_stablehlo": BackEnd(".mlir", engines.iree, {"dialect": "stablehlo"}, may_crash=True, is_slow=True),
    "iree_linalg": BackEnd(".mlir", engines.iree, {"dialect": "linalg"}, may_crash=True, is_slow=True),
}
