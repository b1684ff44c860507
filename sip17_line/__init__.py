"""All that runs on a line PC. Nothing here imports TensorFlow or `baselines`.

from sip17_line import Classifier

for row in Classifier.load("export").predict(["a.jpg", "b.jpg"]):
    print(row.label, row.decision)
"""

from sip17_line.exports.classifier import Classifier, Decision

__all__ = ["Classifier", "Decision"]
