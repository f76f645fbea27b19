"""File templates: a source file without its sample data, from which that file is restored."""
