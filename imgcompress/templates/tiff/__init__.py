"""The template of a TIFF file."""
