"""The files in STUDY/report/."""

from collections.abc import Sequence
from pathlib import Path

from bpexp.analysis.caveats import caveats
from bpexp.analysis.commands import typed
from bpexp.analysis.compare import Comparison, fill, section_text
from bpexp.analysis.figures import FIGURES, SUFFIXES, Image, render
from bpexp.analysis.findings import Findings
from bpexp.analysis.methods import methods, scope
from bpexp.analysis.phrases import Section, first_few
from bpexp.analysis.plots.curves import Log
from bpexp.analysis.tables import Cells, cells, to_csv, to_latex
from bpexp.analysis.verdict import answer
from bpexp.errors import RunError
from bpexp.study.files import replace_file
from bpexp.study.reader import StoredStudy


def write_report(comparison: Comparison, plots: Sequence[str] = (), log: Log = "") -> Path:
    """Write the figures, tables, methods and page, and return the page. Other files are left alone."""
    findings = comparison.findings
    images = render(findings, plots, log)
    table = cells(findings)
    method = methods(findings)
    texts = {
        "table.csv": to_csv(comparison.table),
        "differences.csv": to_csv(comparison.differences),
        "table.tex": to_latex(table),
        "methods.txt": "\n\n".join(map(section_text, method)) + "\n",
        "index.html": _page(comparison, table, method, images),
    }
    files: dict[str, bytes] = {}
    for stem, image in images.items():
        files |= {f"{stem}.{suffix}": content for suffix, content in image.files.items()}
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    folder = _folder(findings.study)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            replace_file(folder / name, content)
        for name in {f"{stem}.{suffix}" for stem in FIGURES for suffix in SUFFIXES} - files.keys():
            (folder / name).unlink(missing_ok=True)  # it is of an earlier report
    except OSError as error:
        raise RunError(
            f"cannot write the report to {folder}: {error.strerror}. The study's runs are unharmed.\n"
            "Make room there or copy the study to a folder that you can write to, then run `bpexp report`."
        ) from None
    return folder / "index.html"


def _folder(study: StoredStudy) -> Path:
    """The report on a `bpexp train` never takes the place of a sweep's."""
    trains = {number for number, sweep in study.sweeps.items() if sweep.command.startswith("bpexp train")}
    if trains.issuperset(study.selected) and len(trains) < len(study.sweeps):
        return study.path / "report" / f"train-{study.selected[0]}"
    return study.path / "report"


def _page(comparison: Comparison, table: Cells, method: list[Section], images: dict[str, Image]) -> str:
    findings = comparison.findings
    study = findings.study
    subject = "Results"
    if findings.grid.ranked:
        subject = "The best setting"
    elif comparison.key:
        subject = f"Comparison by {comparison.key}"
    return fill(
        "report.html",
        question=comparison.question,
        subject=f"{subject} on {first_few(_data_names(findings))}",
        scope=scope(study),
        commands=[typed(study.sweeps[number]) for number in study.selected],
        answer=answer(findings),
        care=caveats(findings),
        table=table,
        images=images,
        methods=method,
    )


def _data_names(findings: Findings) -> list[str]:
    """A built-in set goes by its name, and a user's by its file's."""
    rows = [task.runs[0].row for task in findings.grid.tasks]
    names = [Path(row["data.path"]).name if row["data"] == "file" else row["data"] for row in rows]
    return list(dict.fromkeys(names))
