"""`completion`."""

from __future__ import annotations

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion_command(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands in a shell.

    \b
    bash  add to ~/.bashrc:  eval "$(agentsyncd completion bash)"
    zsh   add to ~/.zshrc:   eval "$(agentsyncd completion zsh)"
    fish  run once:          agentsyncd completion fish \\
                               > ~/.config/fish/completions/agentsyncd.fish
    """
    for name in ("agentsyncd", "agentsync") if shell != "zsh" else ("agentsyncd",):
        script = _SHELLS[shell](ctx.find_root().command, {}, name, f"_{name.upper()}_COMPLETE")
        click.echo(script.source())
