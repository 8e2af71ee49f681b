"""Runs a file on engines as `verify` does not. Each imports its own library, so that a child process starts quickly."""


def on_openvino(path, feeds, outputs):
    import onnx

    from tests.export.onnx_format.harness import load_in_openvino

    return list(load_in_openvino(onnx.load(path))(feeds).values())


def on_tensorflow(path, feeds, outputs):
    """With its optimizer on."""
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run(outputs, feeds)
