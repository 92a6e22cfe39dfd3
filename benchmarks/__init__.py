"""Measurements. A package, since one of the peers installs a `benchmarks` of its own."""
