"""Loads a written file on an engine.

Each loader takes the path and the names of the outputs in the file, and gives a function from feeds, by their names
in the file, to a list of results. Each imports its own library, so that a child process starts quickly.
"""

import numpy as np

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-llvmcpu-debug-symbols=false",
]


def run_once(load, path, feeds, outputs):
    return load(path, outputs)(feeds)


def reference_runtime(path, outputs):
    import tf2ir
    from tf2ir.runtime.reference import interpret

    graph = tf2ir.load(path)
    return lambda feeds: list(interpret(graph, feeds).values())


def fast_runtime(path, outputs):
    import tf2ir

    program = tf2ir.compile(tf2ir.load(path))
    return lambda feeds: list(program(feeds).values())


def onnx_runtime(path, outputs):
    from tests.export.onnx_format.harness import load

    run = load(path)
    return lambda feeds: list(run(feeds).values())


def tensorrt_by_its_rules(path, outputs):
    from tests.support.tensorrt_stand_in import load

    return load(path, outputs)


def tensorflow(path, outputs):
    """The optimizer is on, as it is for a user."""
    import tensorflow as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        session = tf.compat.v1.Session()
    return lambda feeds: session.run(outputs, feeds)


def litert(path, outputs, kernels="BUILTIN"):
    """With its default delegate, XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    runner = Interpreter(str(path), experimental_op_resolver_type=OpResolverType[kernels]).get_signature_runner()
    return lambda feeds: list(map(runner(**feeds).__getitem__, outputs))


def litert_reference(path, outputs):
    return litert(path, outputs, "BUILTIN_REF")


def iree(path, outputs):
    return iree_on_text(path.read_text(encoding="utf-8"))


def iree_on_text(text):
    import iree.compiler
    import iree.runtime

    binary = iree.compiler.compile_str(text, extra_args=IREE_FLAGS)
    module = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")

    def run(feeds):
        results = module.main(*feeds.values())
        return [np.array(result.to_host()) for result in (results if isinstance(results, tuple | list) else [results])]

    return run
