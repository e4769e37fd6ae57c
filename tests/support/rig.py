"""The pipeline in this process, on a clock that the test turns."""

import time
from dataclasses import replace

from agentsyncd.config.home import Home
from agentsyncd.store import Store
from agentsyncd.sync.configuration import read_configuration
from agentsyncd.sync.context import put_in_force
from agentsyncd.sync.scan import Scanner
from agentsyncd.sync.worker import Worker


class Rig:
    def __init__(self, machine):
        self.home = Home(machine.state)
        self.store = Store(self.home)
        self.offset = 0.0
        self._start = time.time()

    def now(self):
        return self._start + self.offset

    def context(self):
        return replace(put_in_force(self.store, read_configuration(self.home), self.now()), clock=self.now)

    def scan(self):
        scanner = Scanner(self.store, self.context().config)
        scanner.scan(self.now())
        return scanner.settle(self.now())

    def work(self):
        Worker(self.context()).run()

    def step(self, seconds=0):
        """What the daemon would do after so long."""
        self.offset += seconds
        self.scan()
        self.work()

    def entry(self, log, destination="team"):
        entries = self.store.overview.entries()
        return next(e for e in entries if (e.session_id, e.destination_name) == (log.id, destination))

    def states(self, *logs):
        return [self.entry(log).state for log in logs]
