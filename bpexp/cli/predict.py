"""`bpexp predict`: CSV on stdout, with a row for each row of a file."""

import argparse
import io
import sys


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("bpexp predict", description="Predict new rows. Writes CSV to stdout.")
    parser.add_argument("study", metavar="STUDY", help="the folder that out= named")
    parser.add_argument(
        "file", metavar="FILE", help="the training columns in any order, with or without the target"
    )
    parser.add_argument(
        "--run", metavar="ID", help="a run of runs.csv (default: the latest sweep's best on validation)"
    )
    parser.add_argument(
        "--plugins", metavar="FILE", action="append", help="the file of the run's plug-in activation"
    )
    parser.add_argument("--ensemble", action="store_true", help="average over the seeds of the run's setting")
    arguments = parser.parse_args(argv)

    from bpexp.config.plugins.loading import load_plugins
    from bpexp.results import Study
    from bpexp.spreadsheet import as_text

    load_plugins(arguments.plugins)
    study = Study(arguments.study)
    ids = study.ensemble(arguments.run) if arguments.ensemble else [arguments.run or study.best()]
    run_id = ids[0]
    table = study.predict(arguments.file, arguments.run, ensemble=arguments.ensemble)
    if classes := study.info(run_id).classes:
        table["prediction"] = table["prediction"].map(
            {c: as_text(c) if isinstance(c, str) else str(c) for c in classes}
        )
    print(f"Predicting with {'the mean of runs' if ids[1:] else 'run'} {', '.join(ids)}.", file=sys.stderr)
    if flaw := study.flaw(run_id):
        print(f"It is from bpexp 0.1, and not to be trusted. {flaw}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # like runs.csv: any label fits
    table.to_csv(sys.stdout, index=False, float_format="%.7g" if classes else None, lineterminator="\n")
    return 0
