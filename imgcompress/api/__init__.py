"""The image functions of the public API. The matrix functions are in `backends`."""
