"""The patch codec: PCA of colors and of patches, trellis-coded quantization and a learned entropy model.

docs/compress.md describes the algorithm, and docs/patch-stream.md specifies the bitstream.
"""
