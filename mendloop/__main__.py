"""`python -m mendloop`."""

from mendloop.cli import main

main(prog_name="mendloop")
