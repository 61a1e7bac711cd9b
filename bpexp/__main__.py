"""`python -m bpexp` is the `bpexp` command."""

from bpexp.cli.main import main

raise SystemExit(main())
