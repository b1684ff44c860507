"""Imports TensorFlow quietly, in the state that edward2 needs. Take `tf` and `keras` from here."""

import contextlib
import functools
import gc
import logging
import os
import platform
import shutil
import subprocess
import sys
import types
import warnings
from collections.abc import Iterator

from baselines.errors import UsageError

_VERBOSE = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3"
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
if platform.machine().lower() in ("x86_64", "amd64"):
    # TensorFlow turns oneDNN on by itself only for some processors.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
_OWN_THREADS = {"TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"} & os.environ.keys()
_MIN_ADDRESS_SPACE = 3e9
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides what native code prints before its log level applies, and import warnings."""
    if _VERBOSE:
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere, warnings.catch_warnings():  # noqa: PTH123
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Keeps the garbage collector off a large import's objects, which spares a quarter of it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if was_on:
            gc.enable()


def _check_memory_cap() -> None:
    """Refuses a cap under which TensorFlow's native code would abort while it starts."""
    if sys.platform != "win32":
        import resource

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        if 0 <= cap < _MIN_ADDRESS_SPACE:
            raise UsageError(
                f"This process may use {cap / 1e9:.1f} GB of address space, and TensorFlow needs "
                f"{_MIN_ADDRESS_SPACE / 1e9:.0f} GB; raise `ulimit -v`."
            )


_check_memory_cap()
with quiet(), _uncollected():
    import tensorflow as tf
    import tf_keras as keras

    # LeNet's operations are too small to split among threads. One thread for each operation, with
    # members or parts of the batch side by side, is faster. A setting of the user's own stays.
    with contextlib.suppress(RuntimeError):
        if not (tf.config.threading.get_intra_op_parallelism_threads() or _OWN_THREADS):
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(CORES)
    # Recent GPUs would round to 10 bits, and an export would then differ from its run.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    _GPUS = tf.config.list_physical_devices("GPU")
if not _VERBOSE:
    tf.get_logger().setLevel("ERROR")

__all__ = ["CORES", "device_name", "edward2", "keras", "pick_device", "quiet", "tf"]


@functools.cache
def edward2() -> types.ModuleType:
    """Returns edward2, which takes seconds to import and which few methods need."""
    if not issubclass(tf.keras.layers.Layer, keras.layers.Layer):
        raise UsageError(
            "Keras 3 is already in use, and edward2 needs Keras 2; "
            "set TF_USE_LEGACY_KERAS=1 before you import TensorFlow."
        )
    with quiet():
        import edward2
    return edward2


def pick_device(use_gpu: bool | None) -> str:
    """Returns the first GPU or the CPU. With `use_gpu=None`, a GPU is used if there is one."""
    if use_gpu is False:
        # Unseen, a GPU gives none of its memory to this process. Once TensorFlow runs, it is late.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
        return "/CPU:0"
    if tf.config.get_visible_devices("GPU"):
        return "/GPU:0"
    if use_gpu:
        raise UsageError(
            "--use_gpu was given, but TensorFlow finds no CUDA GPU; "
            "install the `gpu` extra and a driver, or drop the flag."
        )
    _warn_of_idle_gpu()
    return "/CPU:0"


@functools.cache
def _warn_of_idle_gpu() -> None:
    tool = shutil.which("nvidia-smi")
    if _GPUS or not tool or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if names := subprocess.check_output([tool, "-L"], text=True, timeout=10).strip():
            logging.getLogger(__name__).warning(
                f"TensorFlow cannot use {names.partition(' (')[0]}, so this runs on the CPU; "
                "install the `gpu` extra, or set TF_CPP_MIN_LOG_LEVEL=0 to see what it lacks."
            )


def device_name(device: str) -> str:
    """Returns the hardware behind `device` in words."""
    if "GPU" in device:
        return str(tf.config.experimental.get_device_details(_GPUS[0]).get("device_name", "GPU"))
    return f"CPU ({platform.machine()}, {CORES} cores)"
