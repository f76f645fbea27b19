"""The entry point of the documented command `python -m benchmarks.generations`."""

from benchmarks.generation_loss import main

if __name__ == "__main__":
    main()
