"""Distributions of a response, one to a file. They know nothing of priors or routes."""
