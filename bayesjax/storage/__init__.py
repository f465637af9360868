"""Results on disk: one versioned file that holds data and never code."""
