"""The section of the photo report that compares two models."""

from collections.abc import Sequence
from html import escape

from matcli.evaluation.comparison import COMPARED, DISAGREEMENTS, Change, Comparison, p_value_text, points, verdict
from matcli.evaluation.metric_types import ComparisonMetrics, PairedFigures
from matcli.report.evidence import count_button, evidence_button, evidence_gallery
from matcli.report.metric_sections import headline, named
from matcli.report.page import percent, table

_OTHER_WRONG = (Change.FIXED, Change.STILL_WRONG, Change.SAME_MISTAKE)


def comparison_section(comparison: Comparison, classes: Sequence[str]) -> str:
    """Return the figures of the comparison, each class's difference, and the photos on which the models disagree."""
    metrics = comparison.metrics
    models = f" by {named(metrics['against_models'])}" if metrics["against_models"] else ""
    figures = {
        "Difference, in points": evidence_button(
            points(metrics["difference"]), "Fixed and broken photos", change=[Change.FIXED, Change.BROKEN]
        ),
        "This model": evidence_button(percent(metrics["accuracy"]), "This model's mistakes", change=COMPARED, right=0),
        "The other model": evidence_button(
            percent(metrics["against_accuracy"]), "The other model's mistakes", change=_OTHER_WRONG
        ),
        "Fixed": count_button(metrics["fixed"], "Fixed photos", change=Change.FIXED),
        "Broken": count_button(metrics["broken"], "Broken photos", change=Change.BROKEN),
        "Disagreements": count_button(metrics["disagreements"], "Disagreements", change=DISAGREEMENTS),
    }
    return "\n".join(
        [
            '<h2 id="comparison">Comparison</h2>',
            f"<p>Against the predictions{models} in {named([comparison.name])}. A photo is fixed if only this model "
            "gets it right, and broken if only the other one does.</p>",
            headline(figures),
            _conclusion(metrics),
            _left_out(comparison),
            _class_table(metrics, classes),
            _gallery("Broken photos", metrics["broken"], Change.BROKEN),
            _gallery("Fixed photos", metrics["fixed"], Change.FIXED),
        ]
    )


def _conclusion(metrics: ComparisonMetrics) -> str:
    low, high = map(points, metrics["interval"])
    compared = count_button(metrics["n"], "Compared photos", change=COMPARED)
    grouping = ""
    if metrics["groups"] < metrics["n"]:
        grouping = (
            f" They count as {metrics['groups']:,} independent samples, because photos of one sample or capture, "
            "and copies of one photo, go together."
        )
    return (
        f"<p><b>The difference {escape(verdict(metrics))}.</b> Its 95% confidence interval runs from {low} to {high} "
        f"points. The models were compared on {compared} photos.{grouping}</p>"
    )


def _left_out(comparison: Comparison) -> str:
    """Return the paragraphs that say which photos were not compared."""
    metrics = comparison.metrics
    sentences = []
    if count := metrics["unpaired"]:
        button = count_button(count, "Photos that the other predictions lack", change=Change.UNPAIRED)
        sentences.append(f"{button} of the scored photos are not compared, because the other predictions lack them.")
    if count := metrics["against_unpaired"]:
        sentences.append(f"{count:,} photos are not compared, because only the other predictions have them.")
    learned_by_other = int((comparison.changes == Change.TRAINED_ON).sum())
    if count := learned_by_other:
        button = count_button(count, "Photos that the other model was trained on", change=Change.TRAINED_ON)
        sentences.append(f"{button} photos are not compared, because the other model was trained on them.")
    if count := metrics["trained_on"] - learned_by_other:
        sentences.append(f"{count:,} photos are not compared, because this model was trained on them.")
    if count := metrics["relabelled"]:
        sentences.append(f"{count:,} photos have another label in the other predictions, which is not used.")
    return "".join(f'<p class="notice">{sentence}</p>' for sentence in sentences)


def _class_table(metrics: ComparisonMetrics, classes: Sequence[str]) -> str:
    """Return the table of each class's difference, the largest loss first."""
    numbers = {name: number for number, name in enumerate(classes)}
    by_difference = sorted(metrics["per_class"].items(), key=lambda item: item[1]["difference"])
    rows = (_class_row(name, numbers[name], figures) for name, figures in by_difference)
    header = (
        "<th>Class</th><th>Difference</th><th>Fixed</th><th>Broken</th><th>This model</th><th>The other</th>"
        '<th>Photos</th><th class="text">Beyond chance</th>'
    )
    note = "<p>The largest loss comes first. The p-values allow for the number of classes.</p>"
    return "<h3>Difference for each class</h3>" + note + table("figures", header, rows)


def _class_row(name: str, label: int, figures: PairedFigures) -> str:
    fixed = count_button(figures["fixed"], f"{name}: fixed photos", label=label, change=Change.FIXED)
    broken = count_button(figures["broken"], f"{name}: broken photos", label=label, change=Change.BROKEN)
    compared = count_button(figures["n"], f"{name}: compared photos", label=label, change=COMPARED)
    answer = "<b>yes</b>" if figures["significant"] else "no"
    style = "loss" if figures["difference"] < 0 else "gain" if figures["difference"] else ""
    return (
        f'<th>{escape(name)}</th><td class="{style}">{points(figures["difference"])}</td><td>{fixed}</td>'
        f"<td>{broken}</td><td>{percent(figures['accuracy'])}</td><td>{percent(figures['against_accuracy'])}</td>"
        f'<td>{compared}</td><td class="text">{answer} ({escape(p_value_text(figures["p_value"]))})</td>'
    )


def _gallery(title: str, count: int, change: Change) -> str:
    return f"<h3>{title}</h3>{evidence_gallery(change=change)}" if count else ""
