"""Arrays in, numbers and figures out. Nothing here imports TensorFlow.

Import the module you need, such as `metrics.uncertainty`. This file imports none of them, so that
a machine with NumPy alone can use those that need no more.
"""
