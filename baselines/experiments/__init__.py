"""Many runs at once: studies over methods and seeds, and searches for hyperparameters."""
