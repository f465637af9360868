"""Rows to a triangular factor, and a factor to least squares: in XLA, or by a CPU kernel."""
