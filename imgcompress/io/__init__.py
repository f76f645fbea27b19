"""Readers and writers of image file formats. A format module and its library are imported on first use."""
