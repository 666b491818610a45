"""`python -m softsensor`."""

from softsensor.cli import main

main()
