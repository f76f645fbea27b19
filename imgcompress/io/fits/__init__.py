"""FITS, through astropy."""
