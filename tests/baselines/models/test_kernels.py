import os
import subprocess
import sys

import pytest

from baselines.models import convolutions

GRADIENTS = """
import numpy as np
from baselines.models import convolutions
from baselines.models.ensembles import Separate
from baselines.models.network import Spec
from baselines.backend import tf

layout = convolutions.best_for_cpu()
networks = [Separate(Spec((32, 32, c), 5), [np.random.SeedSequence(0)]) for c in (1, 3)]
print("chosen", flush=True)
for network in networks:
    logits = lambda images: network.forward([images], layout).logits
    tf.function(lambda x: tf.gradients(logits(x), network.variables), autograph=False)(
        tf.ones([260, *network.spec.image_shape])
    )
"""


def test_the_chosen_layout_never_falls_back_on_onednns_reference_convolution():
    if convolutions.best_for_cpu() is convolutions.Plain:
        pytest.skip("needs oneDNN on x86 with AVX2")
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output([sys.executable, "-c", GRADIENTS], env=environment, text=True)
    marker = "exec,cpu,convolution,"
    lines = [line for line in log.partition("chosen")[2].splitlines() if marker in line]
    ran = {tuple(line.partition(marker)[2].split(",")[:2]) for line in lines}
    assert {"backward_weights", "backward_data"} < {direction for _, direction in ran}
    assert [kernel for kernel, _ in ran if kernel.startswith("ref")] == []
