"""Models with varying effects, as a log density over the few parameters that they share."""
