"""What a report, and the checks behind it, may spend. A reader waits a few seconds at most."""

# Seconds for one draw at one run. Above this, scoring other designs would take minutes.
MAX_COST_OF_CHECKS = 5e-6
# Above this, as for a simulator, diagnostics need the workers and the time limit of their verb.
MAX_COST_OF_LAZY_DIAGNOSTICS = 1e-4

BAND_SECONDS = 0.5  # for one predictive band, of which a report has up to twelve
PROFILE_SECONDS = 1.5  # for the profiles along all the factors together

SIZE_EFFORT = 0.25  # of a full search: each size starts from the design of the nearest
SENSITIVITY_EFFORT = 0.1  # likewise: the design itself is seldom far from the changed optimum
MULTISTART_GRADIENTS = 100  # the least that a search from many starts takes
SINGLE_START_SECONDS = 10  # at an effort of 1, for the one start that replaces them
