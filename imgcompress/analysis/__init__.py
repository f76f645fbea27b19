"""The analyses that write no .lrk file: variance spectra, method comparison and verification."""
