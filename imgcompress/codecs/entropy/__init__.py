"""Entropy coding for the built-in codecs: multi-lane rANS, tokenization and trellis-coded quantization."""
