"""Writes a graph as TFLite, and reads and runs the file with LiteRT's own schema and kernels."""

import tempfile
from pathlib import Path

from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import tf2ir
from tests.support.graphs import assert_close, random_feeds
from tf2ir.runtime.reference import interpret

KERNELS = ("BUILTIN_REF", "BUILTIN", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
INT8, FLOAT16, FLOAT32 = schema.TensorType.INT8, schema.TensorType.FLOAT16, schema.TensorType.FLOAT32
OP_NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items()}


class Lite:
    def __init__(self, graph, **options):
        self.graph = graph
        with tempfile.TemporaryDirectory() as folder:
            tf2ir.save(graph, path := Path(folder, "model.tflite"), **options)
            self.content = path.read_bytes()
        self.model = schema.ModelT.InitFromPackedBuf(self.content)
        self.main = self.model.subgraphs[0]

    @property
    def ops(self):
        return op_names(self.model)

    def runner(self, kernels="BUILTIN"):
        resolver = litert.OpResolverType[kernels]
        interpreter = litert.Interpreter(model_content=self.content, experimental_op_resolver_type=resolver)
        return interpreter.get_signature_runner()

    def check(self, *all_feeds, tolerance=1e-5, kernels=KERNELS, **sizes):
        """Compare with the IR's reference runtime. Each set of kernels has one interpreter for all the feeds."""
        all_feeds = all_feeds or [random_feeds(self.graph, seed, **sizes) for seed in range(2)]
        wanted = [interpret(self.graph, feeds) for feeds in all_feeds]
        for run in map(self.runner, kernels):
            for feeds, outputs in zip(all_feeds, wanted, strict=True):
                results = run(**feeds)
                assert results.keys() == outputs.keys()
                for name, want in outputs.items():
                    assert_close(results[name], want, tolerance, by_largest=True)
        return self


def op_names(model):
    codes = [OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in model.operatorCodes]
    return [codes[op.opcodeIndex] for subgraph in model.subgraphs for op in subgraph.operators or ()]
