"""A TFLite file with two hash tables, for tests to add lookups to."""

from itertools import accumulate

import numpy as np

from tests.frontend.tflite.files import File, Spec, options

STRING, INT64, HANDLE = Spec("string"), Spec(np.int64), Spec("resource")
WORDS = [b"cat", b"", b"dog", b"emu"]


def strings(file, items, shape=None):
    bounds = accumulate(map(len, items), initial=4 * (len(items) + 2))
    data = np.int32([len(items), *bounds]).tobytes() + b"".join(items)
    return file.tensor(STRING, [len(items)] if shape is None else shape, np.frombuffer(data, np.uint8))


def handle(file, number):
    """Table 1 maps integers to strings, and table 2 back."""
    keys, values = (4, 5) if number == 1 else (5, 4)
    settings = options("Hashtable", tableId=number, keyDtype=keys, valueDtype=values)
    return file.op("HASHTABLE", [], file.tensor(HANDLE, [1]), settings)


def with_tables():
    file = File()
    main, index = file.graph, file.begin()
    file.op("HASHTABLE_IMPORT", [handle(file, 1), np.int64([7, -3, 2**40, 7]), strings(file, WORDS)], [])
    file.op("HASHTABLE_IMPORT", [handle(file, 2), strings(file, WORDS[::-1]), np.int64([10, 20, 30, 40])], [])
    file.graph = main
    file.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=index))
    return file
