"""The `spanjudge` command. `app` lists the commands and `commands/` defines them. The other modules
hold their longer work and their output.
"""

import gc
import io
import sys

from spanjudge.cli.app import app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not fit a project's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000, 3, 2)  # More than a batch, or the judge calls in flight, will hold.
    app()
