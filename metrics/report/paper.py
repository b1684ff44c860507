"""What Thuy and Benoit report on SIP-17, by method and ensemble size."""

from metrics.report.study import Estimate

# Table 8, of which Table 4 is a part.
ACCURACY = {
    ("single", 1): Estimate(0.9772, 0.0014, 5),
    ("deep", 4): Estimate(0.9851, 0.0009, 5),
    ("deep", 8): Estimate(0.9853, 0.0009, 5),
    ("snapshot", 4): Estimate(0.9668, 0.0026, 5),
    ("snapshot", 6): Estimate(0.9520, 0.0016, 5),
    ("snapshot", 8): Estimate(0.9715, 0.0010, 5),
    ("batchensemble", 4): Estimate(0.9847, 0.0007, 5),
    ("batchensemble", 8): Estimate(0.9865, 0.0005, 5),
    ("mimo", 3): Estimate(0.9663, 0.0030, 5),
    ("mimo", 4): Estimate(0.9657, 0.0016, 5),
}
NLL = {
    ("single", 1): Estimate(0.1047, 0.0089, 5),
    ("deep", 4): Estimate(0.0496, 0.0027, 5),
    ("deep", 8): Estimate(0.0440, 0.0011, 5),
    ("snapshot", 4): Estimate(0.1029, 0.0065, 5),
    ("snapshot", 6): Estimate(0.1526, 0.0030, 5),
    ("snapshot", 8): Estimate(0.1048, 0.0031, 5),
    ("batchensemble", 4): Estimate(0.0514, 0.0026, 5),
    ("batchensemble", 8): Estimate(0.0504, 0.0035, 5),
    ("mimo", 3): Estimate(0.1057, 0.0061, 5),
    ("mimo", 4): Estimate(0.1085, 0.0020, 5),
}

# Table 7: the best trial of each search.
VALIDATION_NLL = {
    ("single", 1): Estimate(0.1040),
    ("snapshot", 4): Estimate(0.1119),
    ("snapshot", 6): Estimate(0.1178),
    ("snapshot", 8): Estimate(0.1042),
    ("batchensemble", 4): Estimate(0.0460),
    ("batchensemble", 8): Estimate(0.0494),
    ("mimo", 3): Estimate(0.1023),
    ("mimo", 4): Estimate(0.1255),
}

# Section 6.5, in round figures: training, evaluation and parameters, on an RTX A5000.
RELATIVE_COST = {
    ("single", 1): (1.0, 1.0, 1.0),
    ("deep", 8): (8.0, 8.0, 8.0),
    ("snapshot", 8): (1.0, 8.0, 8.0),
    ("batchensemble", 8): (1.85, 1.5, 1.1),
    ("mimo", 3): (1.5, 1.15, 1.0),
}

# Table 3.
SIZES = {"train": 5100, "validation": 900, "test": 1500, "ood": 3000}
