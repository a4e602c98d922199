"""The work behind each command. `studies.cli` imports these only when they are run."""
