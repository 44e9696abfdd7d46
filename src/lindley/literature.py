"""The sources of the methods, which a report cites."""

LINDLEY = (
    "Lindley (1956). On a measure of the information provided by an experiment. "
    "Annals of Mathematical Statistics 27."
)
REVIEW = (
    "Chaloner and Verdinelli (1995). Bayesian experimental design: a review. "
    "Statistical Science 10."
)
ENTROPY = "Sebastiani and Wynn. Bayesian experimental design and Shannon information."
ALPHABET = (
    "Atkinson, Donev and Tobias (2007). Optimum Experimental Designs, with SAS. "
    "Oxford University Press."
)
LAPLACE = (
    "Long, Scavino, Tempone and Wang (2013). Fast estimation of expected information gains for "
    "Bayesian experimental designs based on Laplace approximations. Computer Methods in Applied "
    "Mechanics and Engineering 259."
)
FISHER_GAIN = (
    "Walker (2016). Bayesian information in an experiment and the Fisher information distance. "
    "Statistics and Probability Letters 112.",
    "Overstall. A note on properties of using Fisher information gain for Bayesian design of "
    "experiments.",
)
NESTED_MONTE_CARLO = (
    "Ryan (2003). Estimating expected information gains for experimental designs with "
    "application to the random fatigue-limit model. Journal of Computational and Graphical "
    "Statistics 12."
)
IMPORTANCE_SAMPLING = (
    "Beck, Dia, Espath, Long and Tempone (2018). Fast Bayesian experimental design: "
    "Laplace-based importance sampling for the expected information gain. Computer Methods in "
    "Applied Mechanics and Engineering 334."
)
SOBOL = (
    "Sobol (1967). On the distribution of points in a cube and the approximate evaluation "
    "of integrals. USSR Computational Mathematics and Mathematical Physics 7."
)
EQUIVALENCE = (
    "Kiefer and Wolfowitz (1960). The equivalence of two extremum problems. "
    "Canadian Journal of Mathematics 12."
)
ROUNDING = "Pukelsheim and Rieder (1992). Efficient rounding of approximate designs. Biometrika 79."
RIVALS = "Box and Hill (1967). Discrimination among mechanistic models. Technometrics 9."
SEQUENTIAL_MONTE_CARLO = (
    "Del Moral, Doucet and Jasra (2006). Sequential Monte Carlo samplers. "
    "Journal of the Royal Statistical Society B 68."
)
RUNGE_KUTTA = "Hairer and Wanner (1996). Solving Ordinary Differential Equations II. Springer."
