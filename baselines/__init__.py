"""The paper in TensorFlow: the ensemble methods, their training and their study."""

from metrics import _aliases  # noqa: F401
