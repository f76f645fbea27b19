"""Benchmarks of imgcompress and its baselines. docs/benchmarks.md lists the commands, for the repository root."""
