"""The paper in TensorFlow: the ensemble methods, their training and their study."""

import os
import sys
import warnings

# Here, so that your own file can import TensorFlow and edward2 itself. edward2's layers fail under
# Keras 3, and its NumPy backend crashes on current SciPy, so it is made to skip that backend.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
sys.modules["edward2.numpy"] = None  # type: ignore[assignment]
warnings.filterwarnings("ignore", "NumPy backend for Edward2")
