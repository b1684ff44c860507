import os
import subprocess
import sys

import pytest

from baselines.models import convolutions

GRADIENTS = """
import numpy as np
from baselines.models import convolutions
from baselines.models.ensembles import Heads
from baselines.models.network import Spec
from baselines.backend import tf

layout = convolutions.best_for_cpu()
networks = [Heads(Spec((32, 32, c), 5), c, np.random.SeedSequence(0)) for c in (1, 3)]
print("chosen", flush=True)
for network in networks:
    logits = lambda images: network.forward([images] * network.size, layout).logits
    tf.function(lambda x: tf.gradients(logits(x), network.variables), autograph=False)(
        tf.ones([40, *network.spec.image_shape])
    )
"""
WITHOUT_AVX512 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "NPY_DISABLE_CPU_FEATURES": "X86_V4"}


@pytest.mark.parametrize("cap", [{}, WITHOUT_AVX512], ids=["this processor", "AVX2"])
def test_the_chosen_layout_never_falls_back_on_onednns_reference_convolution(cap):
    if convolutions.best_for_cpu() is convolutions.Plain:
        pytest.skip("needs oneDNN on x86 with AVX2")
    environment = os.environ | cap | {"ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output([sys.executable, "-c", GRADIENTS], env=environment, text=True)
    marker = "exec,cpu,convolution,"
    lines = [line for line in log.partition("chosen")[2].splitlines() if marker in line]
    kernels = [line.partition(marker)[2].split(",")[0] for line in lines]
    assert len(kernels) == 2 * 5  # Two stages, their kernels' gradients and the second's input's.
    assert [kernel for kernel in kernels if kernel.startswith("ref")] == []
