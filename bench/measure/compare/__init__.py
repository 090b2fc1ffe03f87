"""Runs railio beside its peers and the no-engine ceilings. docs/benchmark.md has the method."""
