"""Matplotlib plots for any route. Each takes and returns axes."""
