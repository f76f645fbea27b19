"""Training of the patch codec's models on a directory of photos. See `python -m training --help`."""
