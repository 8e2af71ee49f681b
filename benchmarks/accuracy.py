"""Compares the six networks with TensorFlow: frozen and as SavedModels, on NumPy and on ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np

import tf2ir
from benchmarks import engines, networks, report

FORMS = {"frozen": "Frozen", "saved_model": "SavedModel"}
IMAGES = 5


def errors(network, model):
    """On NumPy, on ONNX Runtime, and on ONNX Runtime with the input channels first."""
    images, expected = np.load(network.input)[:IMAGES], np.load(network.expected)[:IMAGES]
    graph = tf2ir.convert(model)
    (name,) = graph.inputs
    results = list(tf2ir.run(graph, {name: images}).values())
    with tempfile.TemporaryDirectory() as folder:
        for moved in ([], [name]):
            tf2ir.save(graph, path := Path(folder) / "model.onnx", inputs_as_nchw=moved)
            adapt, run = engines.load_onnxruntime(path)
            results.append(run(adapt(images)))
    return [report.relative_error(result, expected) for result in results]


def main():
    chosen = networks.prepare(networks.argument_parser(__doc__).parse_args())
    found = {(n.name, title): errors(n, getattr(n, form)) for n in chosen for form, title in FORMS.items()}
    rows = [[*case, *(f"{error:.0e}" for error in values)] for case, values in found.items()]
    header = ["Network", "Form", "NumPy", "ONNX Runtime", "ONNX Runtime, channels first"]
    report.print_table("The largest error, as a share of TensorFlow's largest output", header, rows)
    report.finish([("Error, worst", np.max(list(found.values())), report.TOLERANCE)])


if __name__ == "__main__":
    main()
