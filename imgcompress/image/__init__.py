"""The in-memory data model: frames, metadata, image sources and preprocessing."""
