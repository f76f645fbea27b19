"""The inner loops of the predictive codec, compiled by numba. Only `constants` can be imported without numba."""
