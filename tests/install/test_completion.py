import os
import subprocess
import sys
from pathlib import Path


def test_bash_completes_commands_options_and_paths(tmp_path):
    (tmp_path / "lab scans").mkdir()
    (tmp_path / "mine.toml").touch()
    keystrokes = (
        "foodscan --install-completion >&2\n"
        "source ~/.bashrc\n"
        # This function prints the completed arguments. Completion itself still runs the executable.
        'foodscan() { printf "%s\\n" "$@"; }\n'
        "foodscan proc\tla\t --pipe\tmi\t\n"
    )
    environment = {"HOME": tmp_path, "PATH": f"{Path(sys.executable).parent}:{os.defpath}", "TERM": "xterm"}
    result = subprocess.run(
        ["bash", "--norc", "-i"],
        input=keystrokes,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=environment,
        start_new_session=True,
        timeout=120,
    )
    assert result.stdout.splitlines() == ["process", "lab scans/", "--pipeline", "mine.toml"], result.stderr
