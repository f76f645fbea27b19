"""The entry point of the documented command `python -m benchmarks.looks`."""

from benchmarks.perceptual_quality import main

if __name__ == "__main__":
    main()
