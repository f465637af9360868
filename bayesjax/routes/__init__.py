"""The routes from a model to its posterior, one to a file."""
