"""The CPU kernels, compiled by Numba. They compute in float64 whatever they are given."""
