"""The decoder of the wavefront stream (chunk types PRED and GRID), which release 2.0.0 wrote. It has no encoder."""
