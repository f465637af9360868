"""Results: posteriors, their marginals, predictions and diagnostics."""
