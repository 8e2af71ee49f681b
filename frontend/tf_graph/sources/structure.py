"""The ops that give a graph its structure. The importer handles them itself, so they have no translators."""

from functools import lru_cache

from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor

PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})
CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IF_OPS = frozenset({"If", "StatelessIf"})
CASE_OPS = frozenset({"Case", "StatelessCase"})
SWITCH_OPS = frozenset({"Switch", "RefSwitch", "_SwitchN"})
MERGE_OPS = frozenset({"Merge", "RefMerge"})
IDENTITY_OPS = frozenset(
    {"CheckNumerics", "CheckNumericsV2", "DebugGradientIdentity", "Identity", "PreventGradient", "Print"}
    | {"ReadVariableOp", "RefIdentity", "Snapshot", "StopGradient"}
)
"""Their result is their first input. A variable's handle stands for its value, so reading it is one of these."""

WHILE_OPS = frozenset({"While", "StatelessWhile"})
ENTER_OPS = frozenset({"Enter", "RefEnter"})
EXIT_OPS = frozenset({"Exit", "RefExit"})
NEXT_OPS = frozenset({"NextIteration", "RefNextIteration"})
LOOP_OPS = frozenset({"LoopCond"}).union(WHILE_OPS, ENTER_OPS, EXIT_OPS, NEXT_OPS)
LOOP_VARIABLE = "_LoopVariable"
"""No op of TensorFlow's. It stands for an argument of a While's functions, and takes its first and its next value."""

_LIST_VERBS = """
    Concat ConcatV2 ElementShape FromTensor Gather GetItem Length PopBack PushBack Reserve Resize Scatter
    ScatterIntoExistingList ScatterV2 SetItem Split Stack"""
LIST_OPS = frozenset(
    {"EmptyTensorList", *(f"TensorList{verb}" for verb in _LIST_VERBS.split())}
    | {f"TensorArray{verb}V3" for verb in ("", "Concat", "Gather", "Read", "Scatter", "Size", "Split", "Write")}
)


def _versions(names: str) -> frozenset[str]:
    return frozenset(name + version for name in names.split() for version in ("", "V2"))


TABLE_OPS = _versions("HashTable MutableHashTable MutableHashTableOfTensors MutableDenseHashTable") | {
    f"Anonymous{kind}" for kind in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors")
}
TABLE_FILLING_OPS = _versions("InitializeTable InitializeTableFromTextFile LookupTableImport")
TABLE_UPDATE_OPS = _versions("LookupTableInsert LookupTableRemove")
LOOKUP_OPS = _versions("LookupTableFind LookupTableSize")
HASH_OPS = frozenset({"StringToHashBucketFast", "StringToHashBucketStrong"})
ASSIGNMENT_OPS = frozenset({"Assign", "AssignVariableOp"})

STRUCTURAL_OPS = frozenset({"Assert", "Const", "IdentityN", "NoOp", LOOP_VARIABLE, *TABLE_OPS, *LOOKUP_OPS}).union(
    PLACEHOLDER_OPS, VARIABLE_OPS, CALL_OPS, IF_OPS, CASE_OPS, SWITCH_OPS, MERGE_OPS, IDENTITY_OPS, LOOP_OPS, LIST_OPS
)

RANDOM_OPS = frozenset(
    {"RandomStandardNormal", "RandomUniform", "RandomUniformInt", "StatelessRandomUniform", "StatelessRandomUniformV2"}
    | {"StatelessRandomNormal", "StatelessRandomNormalV2", "TruncatedNormal"}
)
SHAPE_OPS = frozenset({"Rank", "Shape", "ShapeN", "Size"})


def condition_of(node: NodeDef) -> Tensor | None:
    """The tensor that a Switch, an If or a Case branches on."""
    index = 1 if node.op in SWITCH_OPS else 0 if node.op in IF_OPS or node.op in CASE_OPS else len(node.inputs)
    return node.inputs[index] if index < len(node.inputs) else None


@lru_cache(1024)
def is_state_update(op: str) -> bool:
    """Whether an op writes to the variable that is its first input."""
    prefixes = ("Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter", "Scatter")
    others = ("CountUpTo", "ResourceCountUpTo", "ResourceStridedSliceAssign", "RngReadAndSkip", "StridedSliceAssign")
    return (op.startswith(prefixes) and op != "ScatterNd") or op in others


def is_layer(op: str) -> bool:
    """Whether an op is a conv or a matrix product: the work that tells a network from what stands around it."""
    return "Conv" in op or "MatMul" in op
