"""Prints versions and devices, and holds a short run on the GPU to the CPU's numbers.

    sip17 doctor

Without a GPU it checks the same compiled step on the CPU. The exit status is 1 if numbers differ.
"""

import dataclasses
import importlib.metadata
import importlib.util
import platform

from baselines.options.runtime import Runtime
from sip17_core import flags

_PACKAGES = (
    *("sip17-ensembles", "numpy", "pillow", "ai-edge-litert", "onnxruntime", "tensorflow"),
    *("tf-keras", "edward2", "tensorflow-datasets", "tensorboard", "fastapi", "distributed"),
)


def main(given: flags.Given) -> int:
    """Prints the findings, and returns 1 if the check fails."""
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        found = next(iter(importlib.metadata.distributions(name=package)), None)
        print(f"  {package:<21}{found.version if found else 'not installed'}", flush=True)
    if not importlib.util.find_spec("tensorflow"):
        print("Without TensorFlow, this install runs exports and trains no study.")
        return 0
    from baselines import backend
    from baselines.experiments import doctor
    from baselines.training.compute import Compute

    runtime = given.build(Runtime)
    if runtime.jit_compile is None:
        runtime = dataclasses.replace(runtime, jit_compile=True)
    compute = Compute.choose(runtime)
    how = "compiled by XLA" if compute.jit_compile else "not compiled"
    print(f"Device: {backend.device_name(compute.device)}")
    print(f"Training there, {how}, against the stock layers on the CPU:", flush=True)
    failed = False
    try:
        for name, gap in doctor.differences(compute):
            agrees = gap <= doctor.TOLERANCE
            failed |= not agrees
            verdict = "agrees" if agrees else f"DIFFERS by over {doctor.TOLERANCE:g}"
            print(f"  {name:<26}{verdict} (largest gap {gap:.1e})", flush=True)
    except backend.tf.errors.OpError as error:
        failed = True
        print(f"  FAILS with {type(error).__name__}: {' '.join(error.message.split())[-400:]}")
    if failed:
        print("Train with --nojit_compile or --nouse_gpu, whichever `sip17 doctor` passes with.")
    return int(failed)


def command() -> None:
    """The entry point of `sip17 doctor`."""
    others = {field.name for field in dataclasses.fields(Runtime)} - {"use_gpu", "jit_compile"}
    flags.run(main, __doc__, Runtime, exclude=others)
