"""The entry point of ``python -m imgcompress``."""

from imgcompress.cli import main

if __name__ == "__main__":
    main()
