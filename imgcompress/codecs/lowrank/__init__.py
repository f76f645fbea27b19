"""The low-rank codec, which stores quantized factors from any back end in any layout. See docs/format.md."""
