"""Maximum entropy sampling (Shewry and Wynn 1987): of n sites with covariance C, the subset S of
size s that maximises log det C[S, S]."""
