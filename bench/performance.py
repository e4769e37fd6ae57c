"""Speed and memory of agentsyncd, beside its peers.

    python -m bench.performance REFERENCE [--work DIR] [--only NAME...] [--peers NAME...]

REFERENCE is the folder with tools/make_history.py and corpus/. Histories and the peers' environments are kept
in --work, so that a second run is quicker. It needs 12 GB there.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from string import ascii_lowercase

from bench.measure import cpu_seconds, family, measure, rss_mb
from bench.peers import PEERS, run_peer
from tests.support.endpoint import Endpoint
from tests.support.logs import LONG_AGO
from tests.support.machine import Machine, wait_until

PROFILE = """
[profiles.bench]
extends = "research"
content = { file_contents = true, tool_output = "full" }
"""
SECOND = """
[destinations.second]
url = "{}/second"
profile = "research"
approve = "auto"
backfill = true
"""
SPEED_ROUNDS = 3
TURN_ROUNDS = 7
IDLE_SECONDS = 900
"""Long enough to include a scan of every log."""
OTHER_ROOTS = {
    "opencode": ".local/share/opencode",
    "pi": ".pi/agent",
    "gemini-cli": ".gemini",
    "copilot-cli": ".copilot",
}
MANY = ("--megabytes", 300, "--sessions", 10_000)


class Bench:
    def __init__(self, reference, work, peers):
        self.reference, self.work, self.peers = reference, work, peers
        (work / "cache").mkdir(parents=True, exist_ok=True)
        machine = self.machine()
        machine.claude().turn()
        machine.spawn(
            "sync"
        )  # Compiles the rules. In this process, that would count as every child's memory.

    def home(self, *options):
        """A fresh HOME, holding a history made with these options."""
        home, history = self.work / "benchuser", self.work / "_".join(map(str, ("history", *options)))
        shutil.rmtree(home, ignore_errors=True)
        if not options:
            home.mkdir()
            return home
        if not history.exists():
            maker = [sys.executable, self.reference / "tools/make_history.py", history, *map(str, options)]
            subprocess.run(maker, check=True, stdout=subprocess.DEVNULL, env={})
        shutil.rmtree(self.work / "cache/sessions", ignore_errors=True)
        return shutil.copytree(history, home, copy_function=os.link)

    def machine(self, *options, archive=False):
        machine = Machine(self.home(*options), self.work / "cache")
        machine.send_to(machine.home / "out", profile="bench", more=PROFILE, archive=archive)
        return machine

    def command(self, machine, *arguments, **options):
        return measure([machine.command, *arguments], env=machine.environment, cwd=machine.home, **options)

    def sync(self, label, machine):
        cost = self.command(machine, "sync")
        counts = machine.json("status")["counts"]
        assert counts["sent"] + counts["skipped"] == sum(counts.values()), counts
        return report(label, machine.home, cost)

    def speed(self):
        """In turns, because a machine's speed drifts."""
        history = ("--megabytes", 300)
        speeds = {name: [] for name in ("agentsyncd", "agentsyncd, archive too", *self.peers)}
        for _ in range(SPEED_ROUNDS):
            for name, seen in speeds.items():
                if name in PEERS:
                    home = self.home(*history)
                    seen.append(report(name, home, run_peer(name, home, self.work)))
                else:
                    seen.append(self.sync(name, self.machine(*history, archive="archive" in name)))
        ours = statistics.median(speeds["agentsyncd"])
        for name, seen in speeds.items():
            middle = statistics.median(seen)
            print(f"{name}, median: {middle:.1f} MB/s; agentsyncd is {ours / middle:.1f} times as fast")

    def memory(self):
        for size in (200, 2000):
            self.sync(
                f"one {size} MB session for each agent", self.machine("--megabytes", 0, "--giant", size)
            )

    def turn(self):
        """One more turn on a long session with two folder destinations, against its first sync."""
        for agent, other, shell in ((".claude", ".codex", "Bash"), (".codex", ".claude", "shell_command")):
            shares = []
            for _ in range(TURN_ROUNDS):
                machine = self.machine("--megabytes", 0, "--giant", 100)
                machine.send_to(
                    machine.home / "out", profile="bench", more=PROFILE + SECOND.format(machine.home)
                )
                shutil.rmtree(machine.home / other)
                log = continued(machine, next(machine.home.glob(f"{agent}/**/*.jsonl")))
                first = self.command(machine, "sync", sample=False)
                log.turn("Now rename the module.").tool(shell, {"command": "git mv old.py new.py"})
                more = self.command(machine, "sync", sample=False)
                assert [row["revision"] for row in machine.json("list")] == [2, 2]
                shares.append(100 * more.cpu / first.cpu)
                print(f"{agent}: {first.cpu:.1f} s CPU, then {more.cpu:.1f} s and {more.largest_mb:.0f} MB")
            print(f"{agent}, median: one more turn costs {statistics.median(shares):.0f}% of the first sync")

    def addresses(self):
        machine, rng = self.machine(archive=True), random.Random(1)
        rows = (
            f"{''.join(rng.choices(ascii_lowercase, k=9))}.{number}@mail{number % 97}.corp.io,"
            f"+1 {rng.choice((212, 415, 617))}-{rng.randint(220, 899)}-{rng.randint(1000, 9999)},active"
            for number in range(75_000)
        )
        machine.claude().tool("Bash", {"command": "./list-customers"}, "\n".join(rows))
        self.sync("75,000 addresses and phone numbers", machine)

    def start(self):
        costs = []
        for _ in range(SPEED_ROUNDS):
            machine = self.machine(archive=True)
            (machine.state / "cache").unlink()
            machine.claude().turn()
            costs.append(self.command(machine, "sync", sample=False))
        wall, cpu = (statistics.median(getattr(cost, kind) for cost in costs) for kind in ("wall", "cpu"))
        print(f"one session with no compiled rules, median: {wall:.1f} s wall, {cpu:.1f} s CPU")

    def scale(self):
        small, large = (self.sync(f"{size} MB", self.machine("--megabytes", size)) for size in (300, 3000))
        print(f"  ten times the history takes {10 * small / large:.1f} times the CPU")

    def many(self):
        machine = self.machine(*MANY)
        logs = [machine.claude().turn(), machine.codex().turn()]
        self.sync("10,000 sessions", machine)
        for command in ("status", "sync"):
            costs = [self.command(machine, command, sample=False) for _ in range(5)]
            wall, cpu = (statistics.median(getattr(cost, kind) for cost in costs) for kind in ("wall", "cpu"))
            print(f"{command} with nothing new, median of 5: {wall:.2f} s wall, {cpu:.2f} s CPU")
        with resident(machine) as pid:
            for log in logs:
                log.finished = False
                share = cpu_share(pid, 30, lambda: (log.turn(), time.sleep(0.2)))  # noqa: B023
                workers = len(family(pid)) - 1
                print(f"{type(log).__name__} written 5 times a second: {share:.2f}% CPU, {workers} workers")

    def idle(self):
        """With sessions of all six agents, and the backup on."""
        machine = self.machine(*MANY)
        for agent, root in OTHER_ROOTS.items():
            case = max(self.reference.glob(f"corpus/{agent}/recorded/tools-*"))
            shutil.copytree(case, machine.home / root, copy_function=copy_as_settled)
        machine.run("backup", "enable")
        machine.spawn("sync")
        status = machine.json("status")
        assert all(source["sessions"] for source in status["sources"])
        assert status["counts"]["active"] + status["counts"]["queued"] == 0, status["counts"]
        with resident(machine) as pid:
            share = cpu_share(pid, IDLE_SECONDS, lambda: time.sleep(1))
            print(f"idle for {IDLE_SECONDS} s: {share:.3f}% CPU, {sum(rss_mb(pid)):.0f} MB")

    def latency(self):
        machine, endpoint, delays = self.machine(), Endpoint(), []
        machine.send_to(endpoint.url, profile="strict", archive=True, top="settle_seconds = 3")
        try:
            pid = machine.start_daemon().pid
            for count in range(1, 11):
                time.sleep(1)
                wait_until(lambda: len(family(pid)) == 1)
                log = machine.claude(finished=False).turn()
                wait_until(lambda: len(endpoint.attempts) == count)  # noqa: B023
                delays.append(endpoint.attempts[-1].at - log.path.stat().st_mtime - 3)
        finally:
            machine.stop_daemons()
        low, middle, high = min(delays), statistics.median(delays), max(delays)
        print(f"from settling to arrival, 10 sessions: median {middle:.2f} s, from {low:.2f} to {high:.2f} s")


def continued(machine, path):
    """A log of the history, to which turns can be added. It is copied, since it is a link to the original."""
    is_claude = ".claude" in path.parts
    log = machine.claude() if is_claude else machine.codex()
    shutil.copy2(path, log.path)
    log.path = log.path.replace(path)
    if is_claude:
        with path.open("rb") as lines:
            last = next(each for each in map(json.loads, reversed(deque(lines, 200))) if "uuid" in each)
        log.id, log.last, log.cwd = path.stem, last["uuid"], last.get("cwd")
    return log


@contextmanager
def resident(machine):
    """The daemon's pid, once its first scan is over."""
    try:
        pid = machine.start_daemon().pid
        time.sleep(10)
        wait_until(lambda: len(family(pid)) == 1)
        yield pid
    finally:
        machine.stop_daemons()


def copy_as_settled(source, target):
    """Copy a log, dated long ago, so that it does not settle while the daemon should be idle."""
    shutil.copyfile(source, target)
    os.utime(target, (LONG_AGO, LONG_AGO))


def cpu_share(pid, seconds, act):
    started, before = time.monotonic(), cpu_seconds(pid)
    while time.monotonic() - started < seconds:
        act()
    return 100 * (cpu_seconds(pid) - before) / (time.monotonic() - started)


def report(label, home, cost):
    """Returns MB of log for each CPU second."""
    logs = [*home.glob(".claude/**/*.jsonl"), *home.glob(".codex/**/*.jsonl")]
    megabytes = sum(path.stat().st_size for path in logs) / 1e6
    speed = f"{megabytes:.0f} MB in {cost.cpu:.1f} s CPU ({megabytes / cost.cpu:.1f} MB/s)"
    memory = f"peak RSS {cost.total_mb:.0f} MB in all, {cost.largest_mb:.0f} MB in one process"
    print(f"{label}: {speed}, {cost.wall:.1f} s wall; {memory}")
    return megabytes / cost.cpu


def main():
    parts = ["speed", "turn", "start", "addresses", "memory", "many", "idle", "scale", "latency"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.reference.resolve(), (options.work or Path(scratch)).resolve(), options.peers)
        for part in options.only:
            print(f"== {part}")
            getattr(bench, part)()


if __name__ == "__main__":
    main()
