"""The codecs, which convert samples to payloads and back, with their common interface and registry."""
