"""Expectation propagation for a latent Gaussian model, with corrections for its skew."""
