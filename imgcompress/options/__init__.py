"""Encoding options and their validation. `--help` imports this package, so it must not import NumPy."""
