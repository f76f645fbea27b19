"""Encoding of an input image to a .lrk file, measurement of its metrics, and decoding."""
