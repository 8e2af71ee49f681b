"""The ops of MLIR's arith and math dialects that compute one element. Integer types there carry no sign; the ops do."""

from tf2ir.export.mlir.function import Function
from tf2ir.ir.ops.arithmetic import COMBINERS
from tf2ir.ir.tensor_type import DType

_FLOAT_PREDICATES = {"oeq": 1, "ogt": 2, "oge": 3, "olt": 4, "ole": 5, "une": 13}
_INTEGER_PREDICATES = {"eq": 0, "ne": 1, "slt": 2, "sle": 3, "sgt": 4, "sge": 5, "ult": 6, "ule": 7, "ugt": 8, "uge": 9}


def _by_kind(floats: str, signed: str, unsigned: str) -> dict[str, str]:
    return {"f": floats, "i": signed, "u": unsigned, "b": unsigned}


def _comparison(floats: str, signed: str, unsigned: str) -> dict[str, str]:
    """`linalg.map` takes a predicate only by its number."""
    return _by_kind(
        f"arith.cmpf {{predicate = {_FLOAT_PREDICATES[floats]} : i64}}",
        *(f"arith.cmpi {{predicate = {_INTEGER_PREDICATES[name]} : i64}}" for name in (signed, unsigned)),
    )


FUNCTIONS: dict[str, dict[str, str]] = {
    **{name: {"f": f"math.{name}"} for name in ("floor", "ceil", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p")},
    **{name: {"f": f"math.{name}"} for name in ("sin", "cos", "tanh", "erf")},
    **{name: _by_kind(f"arith.{name}f", f"arith.{name}i", f"arith.{name}i") for name in ("add", "sub", "mul")},
    "round": {"f": "math.roundeven"},
    "pow": {"f": "math.powf"},
    "neg": {"f": "arith.negf"},
    "abs": {"f": "math.absf", "i": "math.absi"},
    "div": _by_kind("arith.divf", "arith.divsi", "arith.divui"),
    "mod": _by_kind("arith.remf", "arith.remsi", "arith.remui"),
    "max": _by_kind("arith.maximumf", "arith.maxsi", "arith.maxui"),
    "min": _by_kind("arith.minimumf", "arith.minsi", "arith.minui"),
    **{f"bit_{name}": dict.fromkeys("iu", f"arith.{name}i") for name in ("and", "or", "xor")},
    "and": {"b": "arith.andi"},
    "or": {"b": "arith.ori"},
    "select": dict.fromkeys("fiub", "arith.select"),
    "equal": _comparison("oeq", "eq", "eq"),
    "not_equal": _comparison("une", "ne", "ne"),
    "less": _comparison("olt", "slt", "ult"),
    "less_equal": _comparison("ole", "sle", "ule"),
    "greater": _comparison("ogt", "sgt", "ugt"),
    "greater_equal": _comparison("oge", "sge", "uge"),
}
"""By function, then by the kind of the last operand's dtype."""


def has_function(function: str, dtype: DType) -> bool:
    return dtype.kind in FUNCTIONS.get(function, ())


def reducer(kind: str, dtype: DType) -> str:
    return FUNCTIONS[COMBINERS[kind]][dtype.kind]


def converter(old: DType, new: DType) -> str:
    """The op that casts an element to any dtype but bool."""
    grows = old.kind == "b" or old.itemsize < new.itemsize
    sign = "s" if (new if old.kind == "f" else old).kind == "i" else "u"
    if old.kind == "f":
        name = f"fpto{sign}i" if new.kind != "f" else "extf" if grows else "truncf"
    elif new.kind == "f":
        name = f"{sign}itofp"
    else:
        name = f"ext{sign}i" if grows else "trunci" if old.itemsize > new.itemsize else "bitcast"
    return f"arith.{name}"


def conversion(f: Function, element: str, old: DType, new: DType) -> str:
    return f"{converter(old, new)} {element} : {f.element(old)} to {f.element(new)}"
