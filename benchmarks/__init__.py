"""Benchmarks. Run each from the repository's root, as `python -m benchmarks.NAME`."""

import os

# The peers report their use over the network unless told not to. Child processes inherit these.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", TF_CPP_MIN_LOG_LEVEL="3")
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # its default depends on the processor
