"""`bpexp predict`: CSV on stdout, with a row for each row of a file."""

import argparse
import io
import sys


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)

    from bpexp.config.plugins.loading import load_plugins
    from bpexp.results import Study
    from bpexp.spreadsheet import as_text

    load_plugins(arguments.plugins)
    study = Study(arguments.study)
    ids = study.ensemble(arguments.run) if arguments.ensemble else [arguments.run or study.best()]
    run_id = arguments.run if arguments.ensemble else ids[0]
    table = study.predict(arguments.file, run_id, ensemble=arguments.ensemble, keep=arguments.keep)

    # Scores are rounded. Labels, values and kept cells are written in full, and their text stays text.
    for place, name in enumerate(table):
        if name.startswith("score_") and place >= len(arguments.keep):
            table[name] = table[name].map("{:.7g}".format)
        else:
            cells = table[name].astype(object)
            table[name] = cells.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    table.columns = table.columns.map(as_text)

    print(f"Predicting with {'the mean of runs' if ids[1:] else 'run'} {', '.join(ids)}.", file=sys.stderr)
    if flaw := study.flaw(ids[0]):
        print(f"It is from bpexp 0.1, and not to be trusted. {flaw}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # like runs.csv: any label fits
    table.to_csv(sys.stdout, index=False, lineterminator="\n")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bpexp predict", description="Predict new rows. Writes CSV to stdout.")
    add = parser.add_argument
    add("study", metavar="STUDY", help="the folder that out= named")
    add("file", metavar="FILE", help="the training columns in any order, with or without the target")
    add("--run", metavar="ID", help="a run of runs.csv (default: the one that the report names)")
    add("--ensemble", action="store_true", help="average over the seeds of the run's setting")
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy this column; may be repeated")
    add("--plugins", metavar="FILE", action="append", help="the file of the run's plug-in model or layers")
    return parser
