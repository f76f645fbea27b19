"""The TIFF reader and writer, built on tifffile."""
