"""Runs the command as `python -m matcli`."""

from matcli.cli.main import main

main()
