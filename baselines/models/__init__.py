"""LeNet-5 in its plain, BatchEnsemble and MIMO forms."""
