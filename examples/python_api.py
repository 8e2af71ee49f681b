"""Convert, run and save a model from Python. Run small_model.py first, in the same folder."""

import numpy as np

import tf2ir

graph = tf2ir.convert("model.pbtxt", inputs={"image:0": ["batch", 32, 32, 3]}, outputs=["scores:0", "features:0"])
print(repr(graph))

program = tf2ir.compile(graph)
results = program({"image:0": np.load("image.npy")})
print("class", results["scores:0"].argmax())

tf2ir.save(graph, "channels_first.onnx", inputs_as_nchw=["image:0"])
tf2ir.save(graph, "model.tfir")

try:
    tf2ir.convert("model.pbtxt", outputs=["score"])
except tf2ir.ConversionError as error:
    print("refused:", error)
