"""Compile a TensorFlow model with IREE, and run it. Run small_model.py first, in the same folder.

Needs `pip install iree-base-compiler iree-base-runtime`. An argument chooses the dialect: stablehlo or linalg.
"""

import sys

import iree.compiler
import iree.runtime
import numpy as np

import tf2ir

graph = tf2ir.convert("model.pbtxt", inputs={"image:0": ["batch", 32, 32, 3]}, outputs=["scores:0"])
text = tf2ir.to_mlir(graph, sys.argv[1] if len(sys.argv) > 1 else "linalg")

flags = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
module = iree.runtime.load_vm_flatbuffer(iree.compiler.compile_str(text, extra_args=flags), driver="local-task")

image = np.load("image.npy")
scores = module.main(image).to_host()
np.save("scores.npy", scores)

difference = np.abs(scores - tf2ir.run(graph, {"image:0": image})["scores:0"]).max()
print(f"class {scores.argmax()}; IREE and the NumPy runtime differ by {difference:.0e}")
