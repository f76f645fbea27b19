"""The predictive codec: lossless or error-bounded coding of any dtype. See docs/exact.md."""
