"""Runs ONNX files."""

import os
from types import ModuleType
from typing import Any


def runtime() -> ModuleType:
    """Imports ONNX Runtime with its telemetry off, which by default reports to Microsoft."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, when the library starts.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # For the builds that ignore the variable.
    return onnxruntime


def session(model: bytes) -> Any:
    """Returns a session that uses one core for each thread that calls it."""
    options = runtime().SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return runtime().InferenceSession(model, options, providers=["CPUExecutionProvider"])
