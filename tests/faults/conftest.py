import os
import shutil
import subprocess

import pytest


@pytest.fixture
def namespace():
    """The command that runs another as root of its own user and mount namespaces."""
    command = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux user namespaces")
    return command


@pytest.fixture
def unprivileged(machine):
    """File modes bind the machine's commands, even if the tests run as root."""
    if os.getuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("needs setpriv, when run as root")
        machine.prefix = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
