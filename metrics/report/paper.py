"""What Thuy and Benoit report on SIP-17, by method and ensemble size."""

from metrics.report.estimates import Estimate

# Accuracy and NLL with their standard errors from Table 8, of which Table 4 is a part, and the
# validation NLL of each search's best trial from Table 7.
_RESULTS = {
    ("single", 1): (0.9772, 0.0014, 0.1047, 0.0089, 0.1040),
    ("deep", 4): (0.9851, 0.0009, 0.0496, 0.0027, None),
    ("deep", 8): (0.9853, 0.0009, 0.0440, 0.0011, None),
    ("snapshot", 4): (0.9668, 0.0026, 0.1029, 0.0065, 0.1119),
    ("snapshot", 6): (0.9520, 0.0016, 0.1526, 0.0030, 0.1178),
    ("snapshot", 8): (0.9715, 0.0010, 0.1048, 0.0031, 0.1042),
    ("batchensemble", 4): (0.9847, 0.0007, 0.0514, 0.0026, 0.0460),
    ("batchensemble", 8): (0.9865, 0.0005, 0.0504, 0.0035, 0.0494),
    ("mimo", 3): (0.9663, 0.0030, 0.1057, 0.0061, 0.1023),
    ("mimo", 4): (0.9657, 0.0016, 0.1085, 0.0020, 0.1255),
}
ACCURACY = {key: Estimate(row[0], row[1], 5) for key, row in _RESULTS.items()}
NLL = {key: Estimate(row[2], row[3], 5) for key, row in _RESULTS.items()}
VALIDATION_NLL = {key: Estimate(row[4]) for key, row in _RESULTS.items() if row[4]}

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
