"""`fit_model`: a user's NumPyro model on arrays, ragged lists or the groups of a table."""
