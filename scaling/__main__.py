"""`python -m scaling`."""

from scaling.cli import main

main()
