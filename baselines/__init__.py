"""The paper in TensorFlow: the ensemble methods, their training and their study."""
