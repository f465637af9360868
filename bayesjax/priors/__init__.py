"""Priors, one to a file. They know nothing of any one family, or of routes."""
