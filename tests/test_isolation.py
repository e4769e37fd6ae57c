import os
import pwd
from pathlib import Path

import pytest


def test_a_test_sees_a_scratch_home_and_none_of_the_agents_variables(home, tmp_path_factory):
    assert Path.home() == home
    assert home.is_relative_to(tmp_path_factory.getbasetemp().resolve())
    assert not [name for name in os.environ if name.startswith(("CLAUDE", "CODEX", "AGENTSYNC", "AWS"))]


def test_the_real_homes_agent_data_cannot_be_opened():
    with pytest.raises(RuntimeError, match="reached for the real"):
        Path(pwd.getpwuid(os.getuid()).pw_dir, ".agentsync", "no-such-file").read_bytes()
