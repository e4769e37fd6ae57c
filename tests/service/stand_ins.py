"""Scripts in the place of the service managers' tools. They record each call, and keep a service's state."""

import shutil

# In the folder, the file `up` is a running service; `absent`, `crashes` and `busy` are set by tests.
_SCRIPTS = {
    "systemctl": """
        [ -e absent ] && { echo "Failed to connect to bus: No medium found" >&2; exit 1; }
        case $2 in
            restart) [ -e crashes ] && { echo "Job for agentsyncd.service failed." >&2; exit 1; }; : > up ;;
            disable) rm -f up ;;
            is-active) [ -e up ] ;;
        esac""",
    "loginctl": "[ -e lingers ] && echo Linger=yes || echo Linger=no",
    "journalctl": "echo a line of the journal",
    "launchctl": """
        case "$1 $2" in
            "print gui/"*) [ -e ssh ] && exit 125 ;;
            "print user/"*/*) [ -e ssh ] || exit 113 ;;
        esac
        case "$1 $2" in
            "print "*/*/*) [ -e up ] || exit 113; echo "state = running"; [ -e crashes ] && rm up ;;
            bootstrap*) [ -e busy ] && { rm busy; exit 5; }; : > up ;;
            bootout*) rm up ;;
        esac
        exit 0""",
}
SYSTEMD, LAUNCHD = ("systemctl", "loginctl", "journalctl"), ("launchctl",)


class StandIns:
    """They are all that is on the machine's PATH, so the real tools cannot be reached."""

    def __init__(self, machine, tools):
        self.folder = machine.folder("stand-ins")
        machine.environment["PATH"] = str(self.folder)
        for tool in ("rm", "tail"):
            (self.folder / tool).symlink_to(shutil.which(tool))
        for tool in tools:
            script = self.folder / tool
            script.write_text(f'#!/bin/sh\ncd "{self.folder}"\necho "{tool} $*" >> calls\n{_SCRIPTS[tool]}\n')
            script.chmod(0o700)

    def set(self, condition):
        (self.folder / condition).touch()

    def stop_service(self):
        (self.folder / "up").unlink()

    def take_calls(self):
        record = self.folder / "calls"
        calls = record.read_text().splitlines() if record.exists() else []
        record.unlink(missing_ok=True)
        return calls
