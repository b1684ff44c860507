"""What a run is: options, recipes and flags. Nothing here imports TensorFlow."""
