import os
import re
import subprocess
import sys

import pytest

from baselines.models import convolutions

# First as a processor without AVX-512, then as this one. The fork saves a second import.
GRADIENTS = """
import os
import numpy as np
from baselines.models import convolutions
from baselines.models.ensembles import Heads
from baselines.models.network import Spec
from baselines.backend import tf

layout = convolutions.best_for_cpu()
if os.fork():
    assert os.wait()[1] == 0
else:
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    convolutions._has = lambda *names: False
networks = [Heads(Spec((32, 32, c), 5), c, np.random.SeedSequence(0)) for c in (1, 3)]
print("chosen", flush=True)
for network in networks:
    logits = lambda images: network.forward([images] * network.size, layout).logits
    tf.function(lambda x: tf.gradients(logits(x), network.variables), autograph=False)(
        tf.ones([40, *network.spec.image_shape])
    )
print("done", flush=True)
"""


def test_the_chosen_layout_never_falls_back_on_onednns_reference_convolution():
    if convolutions.best_for_cpu() is convolutions.Plain or not hasattr(os, "fork"):
        pytest.skip("needs fork, and oneDNN on x86 with AVX2")
    command, environment = [sys.executable, "-c", GRADIENTS], os.environ | {"ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output(command, env=environment, text=True, timeout=600)
    capped, own = (
        re.findall("exec,cpu,convolution,([^,]*)", part.partition("done")[0])
        for part in log.split("chosen")[1:]
    )
    # For each network: two stages, their kernels' gradients, and that of the second's input.
    assert len(capped) == len(own) == 2 * 5
    assert all("avx2" in kernel for kernel in capped)
    assert [kernel for kernel in own if kernel.startswith("ref")] == []
