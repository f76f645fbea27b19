"""The .lrk container: every chunk of a file except the codec payload. See docs/format.md."""
