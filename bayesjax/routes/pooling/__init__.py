"""Learning a prior from the whole batch."""
