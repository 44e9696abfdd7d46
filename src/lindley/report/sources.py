"""The literature that a report cites for a design."""

from lindley.results.design import Design

_LINDLEY = (
    "Lindley (1956). On a measure of the information provided by an experiment. "
    "Annals of Mathematical Statistics 27."
)
_REVIEW = (
    "Chaloner and Verdinelli (1995). Bayesian experimental design: a review. "
    "Statistical Science 10."
)
_ENTROPY = "Sebastiani and Wynn. Bayesian experimental design and Shannon information."
_ALPHABET = (
    "Atkinson, Donev and Tobias (2007). Optimum Experimental Designs, with SAS. "
    "Oxford University Press."
)
_LAPLACE = (
    "Long, Scavino, Tempone and Wang (2013). Fast estimation of expected information gains for "
    "Bayesian experimental designs based on Laplace approximations. Computer Methods in Applied "
    "Mechanics and Engineering 259."
)
_OF_CRITERION = {
    "shannon": [_LINDLEY, _REVIEW],
    "entropy": [_LINDLEY, _ENTROPY],
    "large-variance": [_LINDLEY, _ENTROPY],
    "laplace": [_LINDLEY, _LAPLACE],
    "laplace-observed": [_LINDLEY, _LAPLACE],
    "squared-error": [_REVIEW],
    "fisher": [
        "Walker (2016). Bayesian information in an experiment and the Fisher information distance. "
        "Statistics and Probability Letters 112.",
        "Overstall. A note on properties of using Fisher information gain for Bayesian design of "
        "experiments.",
    ],
}
# By a word in the name of the estimator.
_OF_ESTIMATOR = {
    "nested": "Ryan (2003). Estimating expected information gains for experimental designs with "
    "application to the random fatigue-limit model. Journal of Computational and Graphical "
    "Statistics 12.",
    "importance": "Beck, Dia, Espath, Long and Tempone (2018). Fast Bayesian experimental design: "
    "Laplace-based importance sampling for the expected information gain. Computer Methods in "
    "Applied Mechanics and Engineering 334.",
    "sobol": "Sobol (1967). On the distribution of points in a cube and the approximate evaluation "
    "of integrals. USSR Computational Mathematics and Mathematical Physics 7.",
}
_EQUIVALENCE = (
    "Kiefer and Wolfowitz (1960). The equivalence of two extremum problems. "
    "Canadian Journal of Mathematics 12."
)
_ROUNDING = (
    "Pukelsheim and Rieder (1992). Efficient rounding of approximate designs. Biometrika 79."
)
_RIVALS = "Box and Hill (1967). Discrimination among mechanistic models. Technometrics 9."
SEQUENTIAL_MONTE_CARLO = (
    "Del Moral, Doucet and Jasra (2006). Sequential Monte Carlo samplers. "
    "Journal of the Royal Statistical Society B 68."
)
RUNGE_KUTTA = "Hairer and Wanner (1996). Solving Ordinary Differential Equations II. Springer."


def of_design(design: Design) -> list[str]:
    used = {
        _EQUIVALENCE: design.efficiency_bound is not None,
        _ROUNDING: design.rounded,
        _RIVALS: design.study.rivals,
    }
    return [
        *_OF_CRITERION.get(design.criterion, [_ALPHABET, _REVIEW]),
        *(source for word, source in _OF_ESTIMATOR.items() if word in design.method.lower()),
        *(source for source, applies in used.items() if applies),
    ]
