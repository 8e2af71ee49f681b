"""Workarounds for valid ONNX that OpenVINO gets wrong."""

from tf2ir.passes.decompose import Engine

OPENVINO = Engine("OpenVINO", "2026.5")

switch = OPENVINO.switch
switch(
    "fail_in_expand",
    "`Add` after the checks of sizes, which an `Expand` or a `Slice` fails on",
    "Reads 0 at an index out of range",
)
switch("distinct_sort_keys", "Distinct keys for the `TopK` that sorts a mask", "Orders equal elements its own way")
