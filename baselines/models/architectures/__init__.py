"""The architectures by name. A new one is one file and one line here."""

from baselines.models.architectures.base import Architecture
from baselines.models.architectures.lenet import LeNet
from baselines.models.architectures.mlp import Mlp
from baselines.models.architectures.resnet import ResNet

__all__ = ["ARCHITECTURES", "Architecture"]

ARCHITECTURES: dict[str, type[Architecture]] = {
    LeNet.name: LeNet,
    ResNet.name: ResNet,
    Mlp.name: Mlp,
}
