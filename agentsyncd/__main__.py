"""The entry point of `agentsyncd` and `python -m agentsyncd`."""

import atexit
import gc
import sys


def main() -> None:
    """Run the command line. Windows is refused first, as importing the commands would fail there."""
    if sys.platform == "win32":
        sys.exit(
            "agentsyncd does not run on Windows itself. Install it in WSL, and name your Windows logs in its "
            'config: under [sources.claude-code], write roots = ["/mnt/c/Users/NAME/.claude"].'
        )
    atexit.register(gc.freeze)  # Python's last search for garbage takes a tenth of a short command's time.
    from agentsyncd import cli

    cli.main()


if __name__ == "__main__":
    main()
