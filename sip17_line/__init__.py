"""All that runs on a line PC. Nothing here imports TensorFlow or `baselines`.

from sip17_line import Classifier

for row in Classifier.load("export").predict(["a.jpg", "b.jpg"]):
    print(row.label, row.decision)
"""

import os

# Otherwise Windows takes minutes to open some USB cameras. It must be set before OpenCV is loaded.
os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")

from sip17_line.exports.classifier import Classifier, Decision

__all__ = ["Classifier", "Decision"]
