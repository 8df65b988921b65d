"""A study's table, plot and page."""

from collections.abc import Sequence
from itertools import cycle, pairwise
from pathlib import Path

from ipmf.evaluation import figures
from ipmf.evaluation.images import small_sample_warnings
from ipmf.evaluation.tables import text_table
from ipmf.storage import atomic, model_file
from ipmf.tradeoff.page import page
from ipmf.tradeoff.scoring import (
    COPY,
    DIAL,
    REFERENCES,
    UNRELATED,
    Point,
    best_balanced,
    front,
    off_scale,
    reference,
)
from ipmf.tradeoff.state import StudyState

_MARKERS = "osD^vP"


def publish(out: Path, record: StudyState, features: str, input_names: Sequence[str]) -> str:
    """Write the table, the plot and the page, and return the text to print."""
    points, best = record.points, front(record.points)
    labels = {"mse": "MSE", "ssim": "SSIM", "structure": "structure", "distance": f"{features} distance"}
    labels |= {
        "frechet": f"{features} Fréchet",
        "kernel": f"{features} kernel",
        "marginal_error": "marginal error",
    }
    labels = {name: label for name, label in labels.items() if all(name in p.figures for p in points)}
    rows = [[p.series, p.stage, *(p.figures[name] for name in labels), "yes" * (p in best)] for p in points]
    notes = _notes(record)
    table = "\n".join([text_table(["series", "stage", *labels.values(), "on the front"], rows), "", *notes])
    colours = _colours(points)
    atomic.write(out / "table.md", table + "\n")
    atomic.write(out / "front.png", _plot(points, labels, colours))
    atomic.write(out / "report.html", page(out, points, labels, colours, notes, input_names))
    files = {"Page": "report.html", "Plot": "front.png", "Table": "table.md", "Model": model_file.NAME_IN_RUN}
    return "\n".join([table, "", *(f"{title + ':':<7}{out / name}" for title, name in files.items())])


def _notes(record: StudyState) -> list[str]:
    centre, warnings = best_balanced(record.points), small_sample_warnings(record.scored)
    errors = [point.figures["mse"] for point in record.points if point.series == DIAL]
    if any(later >= earlier for earlier, later in pairwise(errors)):
        warnings.append("The MSE does not fall at every position of the dial. A longer study helps.")
    if "init" in record.plan:
        warnings.append(
            "The init model may have trained on these inputs. Check it on others with `ipmf evaluate`."
        )
    copied, floor = (reference(record.points, series).figures["frechet"] for series in (COPY, UNRELATED))
    if copied < 1.2 * floor:
        warnings.append(
            "These features hardly tell the source from the target. Choose others with --features."
        )
    elif min(point.figures["frechet"] for point in record.points if point.model) > (copied + floor) / 2:
        warnings.append(
            "In these features no model gets half way from copying to real samples. If the pictures are "
            "soft, try a smaller --epsilon or more --minutes."
        )
    return [
        f'Forward, on {record.scored:,} held-out inputs. "{UNRELATED}" is the floor of quality.',
        *(
            ["Each starting coupling is scored on as many of its own training pairs."]
            if any(point.stage.startswith("the coupling") for point in record.points)
            else []
        ),
        f"The dial's 0.5 is the best balanced point: {centre.series} {centre.stage}".strip() + ".",
        *(f"Warning: {warning}" for warning in warnings),
    ]


def _colours(points: Sequence[Point]) -> dict[str, str]:
    fixed = dict.fromkeys(REFERENCES, "#777777") | {DIAL: "#000000"}
    others = [series for series in dict.fromkeys(point.series for point in points) if series not in fixed]
    return dict(zip(others, cycle(figures.PALETTE))) | fixed


def _plot(points: Sequence[Point], labels: dict[str, str], colours: dict[str, str]) -> bytes:
    figure, ((panel,),) = figures.panels(1, 1, inches=6.5)
    if far := off_scale(points):
        panel.set_title(
            f"Off the scale: the coupling of {', '.join(p.series for p in far)}", size="small", loc="right"
        )
    panel.plot(
        *zip(*(p.position for p in front(points)), strict=True), color="#DDDDDD", lw=8, label="the front"
    )
    for (series, colour), marker in zip(colours.items(), cycle(_MARKERS)):
        own = [point for point in points if point.series == series and point not in far]
        if trained := [point.position for point in own if point.model]:
            panel.plot(*zip(*trained, strict=True), marker=marker, color=colour, ms=5, lw=1, label=series)
        for point in (point for point in own if not point.model):
            if series in REFERENCES:
                panel.plot(*point.position, "*", color=colour, ms=14)
                side = -1 if series == UNRELATED else 1
                align = "right" if series == UNRELATED else "left"
                panel.annotate(series, point.position, (9 * side, 9), textcoords="offset points", ha=align)
            else:
                panel.plot(*point.position, marker, color=colour, mfc="none", ms=9)
    panel.plot([], [], "o", color="#777777", mfc="none", ms=9, label="a starting coupling itself")
    panel.set_yscale("log" if min(point.position[1] for point in points) > 0 else "linear")
    panel.yaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "235" else "")
    panel.set(
        xlabel="MSE to the input (less is more similar)",
        ylabel=f"{labels['frechet']} distance (less is more real)",
    )
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=4)
    return figures.render(figure, dpi=130)
