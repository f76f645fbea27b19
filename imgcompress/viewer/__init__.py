"""The local web viewer of `imgcompress view`."""
