"""General utilities: parallel execution, caching, resource detection, input limits and unit parsing."""
