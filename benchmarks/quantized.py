"""8-bit TFLite models: the NumPy runtime beside LiteRT's reference kernels, which it equals, and its default ones."""

import os
from functools import partial
from statistics import geometric_mean

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tf2ir
from benchmarks import cases, engines, report

RESOLVERS = {"Reference kernels": OpResolverType.BUILTIN_REF, "Default kernels": OpResolverType.AUTO}


def litert(case, feeds, resolver):
    engine = Interpreter(str(case.model), num_threads=os.cpu_count(), experimental_op_resolver_type=resolver)
    indices = {x["name"]: x["index"] for x in engine.get_input_details() + engine.get_output_details()}
    for name, array in feeds.items():
        engine.resize_tensor_input(indices[name], array.shape)
    engine.allocate_tensors()

    def run():
        for name, array in feeds.items():
            engine.set_tensor(indices[name], array)
        engine.invoke()
        return {name: engine.get_tensor(indices[name]) for name in case.outputs}

    return run


def measure(case, rounds):
    feeds = case.feeds()
    graph = tf2ir.convert(case.model, {name: array.shape for name, array in feeds.items()}, case.outputs)
    runs = {"tf2ir": partial(tf2ir.compile(graph), feeds)}
    runs |= {name: litert(case, feeds, resolver) for name, resolver in RESOLVERS.items()}
    got = runs["tf2ir"]()
    for name, wanted in runs["Reference kernels"]().items():
        if wanted.dtype.kind == "f":
            report.require_match(got[name], wanted, f"{name} of {case.name}")
        elif not np.array_equal(got[name], wanted):
            raise SystemExit(f"{name} of {case.name} differs from the reference kernels'")
    return list(engines.take_turns_here(runs, rounds).values())


def main():
    options = cases.argument_parser(__doc__).parse_args()
    report.print_machine()
    found = {case.name: measure(case, options.rounds) for case in options.cases}
    rows = [[name, *(f"{x * 1e3:.2f}" for x in times), f"{times[0] / times[1]:.2f}"] for name, times in found.items()]
    report.print_table("One call, in ms", ["Model", "tf2ir", *RESOLVERS, "Ours / reference"], rows)
    ratio = geometric_mean(ours / reference for ours, reference, _ in found.values())
    report.finish([("NumPy / the reference kernels, geometric mean", ratio, 0.5)])


if __name__ == "__main__":
    main()
