#!/bin/sh
# Build a small model, convert it to ONNX and run it. The files go to the folder given, or to example_output.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:-example_output}"
cd "${1:-example_output}"

python3 "$examples/small_model.py"
tf2ir convert model.pbtxt -o model.onnx
tf2ir convert model.pbtxt -o model.pb  # a binary frozen graph, which the manual's commands use
tf2ir run model.pbtxt --feed image:0=image.npy -o scores.npz
