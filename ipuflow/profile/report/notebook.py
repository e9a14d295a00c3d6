"""What a notebook shows of a profile: a summary that needs no script, with the whole report folded beneath it."""

from ipuflow.base import markup
from ipuflow.base.markup import Markup, tag
from ipuflow.profile.findings import findings, headline
from ipuflow.profile.record.tables import records
from ipuflow.profile.recording import Recording
from ipuflow.profile.report.page import report_html
from ipuflow.profile.report.quantities import FIGURES

_MOST_SAMPLES = 200_000  # beyond this the report would weigh on the notebook's file
_MOST_OPERATIONS = 12


def notebook_html(recording: Recording) -> str:
    total = max(recording.cycles, 1)
    rows = [
        [
            row["operation"],
            row["scope"] or row["source"],
            markup.bar(("compute", row["compute_cycles"] / total), ("exchange", row["exchange_cycles"] / total)),
            *(column.text(row) for column in FIGURES),
        ]
        for row in sorted(records(recording.operations), key=lambda row: -row["cycles"])
    ]
    headings = ["Operation", "Where", "", *(column.heading for column in FIGURES)]
    words = (
        tag("li", tag("b", f"{finding.title}. "), finding.text, style="white-space:pre-wrap")
        for finding in findings(recording)
    )
    return markup.panel(
        f"Profile: {headline(recording)}" + (". This summary is of card 0" if recording.others else ""),
        tag("ul", *words, style="margin:0;padding-left:18px"),
        markup.table(headings, rows, range(3, len(headings)), _MOST_OPERATIONS) if rows else "",
        _whole(recording),
    )


def _whole(recording: Recording) -> Markup:
    if sum(len(card.file) for card in recording.cards) > _MOST_SAMPLES:
        return tag("div", 'For the charts, use .write("profile.html").', style=markup.FAINT)
    page = report_html(recording).decode()
    frame = tag("iframe", srcdoc=page, sandbox="allow-scripts", title="Report", style="width:100%;height:80vh;border:0")
    return markup.folded("The whole report", frame)
