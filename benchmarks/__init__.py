"""Workloads that measure bayesjax beside its peers. Run `python -m benchmarks --help`."""
