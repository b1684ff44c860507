"""Exports a finished run, and runs the export without TensorFlow.

    from baselines.serving import Classifier

    for row in Classifier.load("export").predict(["a.jpg", "b.jpg"]):
        print(row.label, row.decision)

Only `baselines.serving.export.export` needs TensorFlow.
"""

from baselines.serving.classifier import Classifier, Decision

__all__ = ["Classifier", "Decision"]
