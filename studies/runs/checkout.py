"""Which commit of Layerwise is running."""

import os
import subprocess
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Publishing a report changes the checkout too, and must not mark the next one.
CODE = ("layerwise", "probes", "studies", "pyproject.toml")
DIRTY = "-dirty"


def current_commit(root: Path = ROOT) -> str | None:
    """The commit checked out in `root`, followed by "-dirty" if the code has uncommitted changes.

    It is None without git, and unless `root` itself is a checkout of Layerwise. An installed copy often lies
    within the user's own repository, whose commits say nothing about it.
    """
    try:
        project = tomllib.loads((root / "pyproject.toml").read_text("utf-8")).get("project", {})
        if project.get("name") != "layerwise":
            return None
        commit = _git(root, "rev-parse", "--verify", "HEAD")
        return commit + DIRTY * bool(_git(root, "status", "--porcelain", "-unormal", "--", *CODE))
    except OSError, ValueError, subprocess.SubprocessError:
        return None


def _git(root: Path, *arguments: str) -> str:
    # Git would otherwise search the folders above, or follow the variables of a hook that started this run.
    command = ["git", "--no-optional-locks", "--git-dir=.git", "--work-tree=.", *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    ran = subprocess.run(command, cwd=root, env=environment, capture_output=True, check=True, timeout=10)
    return ran.stdout.decode(errors="replace").strip()
