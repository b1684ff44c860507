"""Counts the arithmetic that a network needs for one image, which no machine's load can change."""

from baselines.backend import tf
from baselines.models.network import Network


def count(network: Network) -> int | None:
    """Returns twice the multiply-adds of all members' convolutions and matrix products.

    That is of the layers' own call, without a frozen backbone. It is None where a shape is only
    known while the network runs.
    """
    forward = tf.function(
        lambda: network.compute([network.spec.blank()], None, False), autograph=False
    )
    total = 0
    for operation in forward.get_concrete_function().graph.get_operations():
        if (terms := _terms(operation)) == 0:
            continue
        outputs = operation.outputs[0].shape.num_elements()
        if terms is None or outputs is None:
            return None
        total += 2 * terms * outputs
    return total * (4 if network.spec.average_flips else 1)


def _terms(operation: tf.Operation) -> int | None:
    """Returns how many products are summed for each of an operation's outputs."""
    if operation.type in ("Conv2D", "Conv3D"):
        return operation.inputs[1].shape[:-1].num_elements()
    if operation.type == "DepthwiseConv2dNative":
        return operation.inputs[1].shape[:2].num_elements()
    if operation.type in ("MatMul", "BatchMatMulV2"):
        turned = operation.get_attr("transpose_a" if operation.type == "MatMul" else "adj_x")
        return operation.inputs[0].shape[-2 if turned else -1]
    return 0
