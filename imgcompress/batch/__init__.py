"""Batch processing: input discovery, output naming, job execution and atomic file output."""
