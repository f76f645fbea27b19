"""Third-party codecs, and codecs that embed the source file. Each codec is reported by name."""
