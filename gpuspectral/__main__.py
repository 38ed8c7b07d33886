"""``python -m gpuspectral`` is the ``gpuspectral`` command."""

from gpuspectral.cli import main

if __name__ == "__main__":
    main()
