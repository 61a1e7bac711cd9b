"""Users' Python files: running them, calling them, and telling one version of a plug-in from another."""
