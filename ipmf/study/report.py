"""Writes a study's table, plots and page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ipmf.evaluation.figures import render, text_table
from ipmf.evaluation.metrics import small_sample_warnings
from ipmf.storage import atomic, model_file
from ipmf.study.glossary import metrics_of
from ipmf.study.page import page
from ipmf.study.plots import front_plot, iteration_plot
from ipmf.study.scoring import COPY, REAL, Point, are_told_apart, baseline, best_balanced, front, iterates
from ipmf.study.state import StudyState

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Report:
    points: list[Point]
    front: list[Point]
    figure: "Figure"
    notes: list[str]
    text: str
    """What the command prints."""


def publish(
    out: Path, record: StudyState, features: str, source: object, input_names: Sequence[str]
) -> Report:
    """Write the table, the plots and the page. `source` is the user's argument."""
    points, metrics = record.points, metrics_of(record.points, features)
    best = front(points) if iterates(points) and are_told_apart(points) else []
    header = ["series", "stage", *(metric.label for metric in metrics.values()), "on the front"]
    rows = [[p.series, p.stage, *(p.figures[name] for name in metrics), "yes" * (p in best)] for p in points]
    notes, figure = _notes(record, bool(best)), front_plot(points, best, metrics)
    table = "\n".join([text_table(header, rows), "", *notes])
    atomic.write(out / "table.md", table + "\n")
    atomic.write(out / "front.png", render(figure, dpi=130))
    atomic.write(out / "report.html", page(out, points, best, metrics, notes, source, input_names))
    written = [("Page", "report.html"), ("Plot", "front.png")]
    if iterates(points):
        atomic.write(out / "iterations.png", render(iteration_plot(points, metrics), dpi=130))
        written.append(("Plot", "iterations.png"))
    written += [("Table", "table.md"), ("Model", model_file.NAME_IN_RUN)]
    text = "\n".join([table, "", *(f"{title + ':':<7}{out / name}" for title, name in written)])
    return Report(points, best, figure, notes, text)


def _notes(record: StudyState, has_front: bool) -> list[str]:
    points, warnings = record.points, small_sample_warnings(record.scored)
    notes = [f"Forward, on {record.scored:,} held-out inputs. The {REAL} are the floor of quality."]
    if iterates(points):
        centre = best_balanced(points)
        notes.append(f"The saved model is the best balanced point: {centre.series} {centre.stage}.")
        if not has_front:
            warnings.append("This study is too short to tell its models apart, so no front is marked.")
    if "init" in record.plan:
        warnings.append(
            "The init model may have trained on these inputs. Check it on others with `ipmf evaluate`."
        )
    copied, floor = (baseline(points, series).figures["frechet"] for series in (COPY, REAL))
    if copied < 1.2 * floor:
        warnings.append(
            "These features hardly tell the source from the target. Choose others with --features."
        )
    return [*notes, *(f"Warning: {warning}" for warning in warnings)]
