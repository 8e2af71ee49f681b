"""Files with subgraphs, variables and several signatures."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.frontend.tflite.files import FLOAT, File, Spec, options

BOOL, INT, HANDLE = Spec(bool), Spec(np.int32), Spec("resource")
X = np.float32([1, -2, 3])


def subgraph(file, inputs, build):
    outer, index = file.graph, file.begin()
    file.graph.outputs = build(*(file.input(x) for x in inputs))
    file.graph = outer
    return index


def loop(file, starts, specs, likes, condition, body):
    indices = {"condSubgraphIndex": subgraph(file, likes, condition), "bodySubgraphIndex": subgraph(file, likes, body)}
    return file.op("WHILE", starts, specs, options("While", **indices))


def count_up(file, i):
    return file.op("ADD", [i, np.int32(1)], INT)


def running_total():
    """Each call adds its input to a variable twice, in a loop, and gives the sum from before."""
    file = File()

    def handle():
        return file.op("VAR_HANDLE", [], HANDLE, options("VarHandle", sharedName="total"))

    def start():
        return file.op("ASSIGN_VARIABLE", [handle(), np.float32([10, 20, 30])], [])

    def add(i, x):
        total = handle()
        file.op("ASSIGN_VARIABLE", [total, file.op("ADD", [file.op("READ_VARIABLE", [total]), x])], [])
        return [count_up(file, i), x]

    file.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=subgraph(file, [], start)))
    before = file.op("READ_VARIABLE", [handle()], file.tensor(FLOAT, (3,), name="before"))
    zero = np.int32(0)
    loop(
        file,
        [zero, file.input(X, name="x")],
        [INT, FLOAT],
        [zero, X],
        lambda i, x: [file.op("LESS", [i, np.int32(2)], BOOL)],
        add,
    )
    file.graph.outputs = [before, file.op("READ_VARIABLE", [handle()], file.tensor(FLOAT, (3,), name="after"))]
    return file


def two_signatures():
    file = File()
    file.model.signatureDefs = []
    for index, op in enumerate(["NEG", "SQUARE"]):
        x = file.input(X, name=f"{op}_x:0", shapeSignature=[-1])
        y = file.op(op, [x], file.tensor(name=f"{op}:0"))
        ports = [[schema.TensorMapT(name, tensor)] for name, tensor in (("x", x), ("y", y))]
        file.model.signatureDefs.append(schema.SignatureDefT(*ports, op.lower(), index))
        file.begin()
    return file
