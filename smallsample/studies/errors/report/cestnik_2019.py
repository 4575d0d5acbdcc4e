"""The values published in Cestnik (2019). They are used only for comparison."""

# The names of the report's tables and figures, in the paper's order
TABLES = [
    "parameters",
    "amae",
    "boundaries",
    "amae_distorted",
    "shortest_sample",
    "amae_stopping",
]
FIGURES = [
    *(f"mae_size{size}" for size in (1, 2, 3, 10, 100)),
    *(f"mae_size1_pd{p_d}" for p_d in (0.3, 0.5, 1)),
    "critical_difference",
    "mae_size4s4f",
]

UNDISTORTED = ("relfr", "Laplace", "Piegat", "Cestnik")
DISTORTED = ("Cestnik_pd0.3", "Cestnik_pd0.5", "Cestnik_pd1.0")

# AMAE by size: Table 2, then Table 4
AMAE = {
    "1": (0.3185, 0.2037, 0.1993, 0.1062, 0.1351, 0.1773, 0.2489),
    "2": (0.2192, 0.1709, 0.1670, 0.1096, 0.1263, 0.1523, 0.2025),
    "3": (0.1776, 0.1499, 0.1469, 0.1065, 0.1178, 0.1360, 0.1737),
    "4": (0.1525, 0.1358, 0.1325, 0.1017, 0.1103, 0.1240, 0.1539),
    "5": (0.1359, 0.1246, 0.1217, 0.0971, 0.1039, 0.1148, 0.1391),
    "6": (0.1245, 0.1154, 0.1127, 0.0934, 0.0985, 0.1074, 0.1278),
    "7": (0.1152, 0.1083, 0.1059, 0.0896, 0.0937, 0.1012, 0.1187),
}

# Table 3: extra and medium, by size
BOUNDARIES = {
    "1": (0.14, 0.29),
    "2": (0.12, 0.22),
    "3": (0.11, 0.18),
    "4": (0.10, 0.16),
    "5": (0.09, 0.14),
    "6": (0.08, 0.12),
    "7": (0.08, 0.11),
    "10": (0.06, 0.08),
    "100": (0.01, 0.01),
}

# Section 5.1: extra and medium, as the means of Table 3 over these sizes
GENERALISED_BOUNDARIES = (0.10, 0.20)
GENERALISED_SIZES = ("1", "2", "3", "4", "5")

# Table 5: mean, median, mode and sd, by p
LENGTHS = {
    0.01: (400.0, 367, 300, 199.0),
    0.05: (80.0, 74, 60, 39.0),
    0.10: (40.0, 37, 30, 19.0),
    0.15: (26.7, 25, 20, 12.3),
    0.20: (20.1, 19, 15, 8.8),
    0.25: (16.2, 15, 8, 6.7),
    0.30: (13.7, 12, 8, 5.2),
    0.35: (12.0, 11, 8, 4.1),
    0.40: (11.0, 10, 8, 3.2),
    0.45: (10.4, 10, 8, 2.6),
    0.50: (10.2, 10, 8, 2.3),
}

# Table 6: for each undistorted method, its AMAE and then its ADIFF from each earlier method
STOPPING_RULE_ERRORS = {
    "3s3f": (
        (0.0851,),
        (0.0841, 0.0097),
        (0.0839, 0.0070, 0.0027),
        (0.0701, 0.0150, 0.0140, 0.0137),
    ),
    "4s4f": (
        (0.0744,),
        (0.0739, 0.0070),
        (0.0736, 0.0050, 0.0020),
        (0.0641, 0.0103, 0.0098, 0.0095),
    ),
    "5s5f": (
        (0.0671,),
        (0.0667, 0.0055),
        (0.0666, 0.0039, 0.0016),
        (0.0595, 0.0076, 0.0071, 0.0070),
    ),
}

MISPRINTED_AMAE = 0.1069  # section 5.1, for the m-estimate at size 2
CRITICAL_DIFFERENCE = 0.8724  # Figure 9: 7 methods, 147 problems, alpha 0.01
