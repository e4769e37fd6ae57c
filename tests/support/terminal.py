"""The real commands on a real pseudo-terminal, 80 columns wide."""

import io
import signal
from contextlib import contextmanager

import pexpect

from tests.support.machine import COMMAND


class Terminal:
    def __init__(self, child):
        self._child = child
        child.logfile_read = io.StringIO()

    @property
    def screen(self):
        """All that has been printed so far."""
        return self._child.logfile_read.getvalue()

    def wait_for(self, text):
        self._child.expect_exact(text)

    def press(self, keys):
        self._child.send(keys)

    def answer(self, prompt, keys):
        self.wait_for(prompt)
        self.press(keys)


@contextmanager
def on_terminal(machine, *arguments, status=0, **environment):
    """When the block ends, waits for the command and checks its exit status."""
    settings = machine.environment | {"TERM": "xterm", "PAGER": "cat", "NO_COLOR": "1"} | environment
    child = pexpect.spawn(
        COMMAND,
        list(arguments),
        env=settings,
        cwd=machine.home,
        encoding="utf-8",
        timeout=90,
        dimensions=(24, 80),
        # A shell has its background jobs ignore Ctrl-C, and the tests may be one.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    terminal = Terminal(child)
    try:
        yield terminal
        child.expect(pexpect.EOF)
        child.wait()
    finally:
        child.close(force=True)
    assert "Traceback" not in terminal.screen
    assert child.exitstatus == status, terminal.screen


def printed_on_terminal(machine, *arguments, **options):
    with on_terminal(machine, *arguments, **options) as terminal:
        pass
    return terminal.screen
