"""What is being fitted: families, priors, the triangular factor and the log density."""
