"""The ``expfam-bregman`` command: arguments, files and printing only."""

from expfam_bregman.cli.app import main

__all__ = ["main"]
