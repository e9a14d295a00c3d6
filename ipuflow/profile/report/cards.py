"""The part of the report that is about all the cards of a run."""

from ipuflow.base.markup import Markup, joined, tag
from ipuflow.profile.findings import headline, scaled
from ipuflow.profile.record.details import CardActivities
from ipuflow.profile.record.tables import columns, records
from ipuflow.profile.recording import Recording
from ipuflow.profile.report.document import filled
from ipuflow.profile.report.payload import encoded
from ipuflow.profile.report.tables import Column, table

_MODEL = (
    "Tensors go from card to card through the host's memory. Those transfers are not in any figure of cycles. Their "
    "times, and so the places in this chart, come from a model of the host, and are neither simulated nor measured."
)


def _microseconds(seconds: float) -> str:
    return f"{1e6 * seconds:,.1f} µs"


_COLUMNS = (
    Column("card", "Card", "Its number", is_text=True),
    Column("cycles", "Cycles", "Of the last call of each entry point"),
    Column("peak", "Fullest tile", "Its bytes"),
    Column("sent", "Sent", "To the host, in the calls of the chart", lambda size: scaled(size, "B")),
    Column("received", "Received", "From the host, in the calls of the chart", lambda size: scaled(size, "B")),
    Column("seconds", "Transfers, by the model", "The time that those would take", _microseconds),
)


def cards_section(recording: Recording) -> Markup:
    activities = recording.details[CardActivities]
    rows = [
        {"card": number, "cycles": card.cycles, "peak": int(card.peaks.bytes.max(initial=0))}
        | dict.fromkeys(("sent", "received", "seconds"), 0)
        for number, card in enumerate(recording.cards)
    ]
    for activity in records(activities):
        if activity["kind"] != "compute" and activity["card"] < len(rows):
            row = rows[activity["card"]]
            row["sent" if activity["kind"] == "send" else "received"] += activity["bytes"]
            row["seconds"] += activity["seconds"]

    def choice(number: int) -> Markup:
        checked = " checked" if number == 0 else ""
        return tag("label", Markup(f'<input type="radio" name="card" value="{number}"{checked}>'), f"Card {number}")

    return filled(
        "cards.html",
        summary=joined([tag("b", headline(recording)), ", along the longest chain of work through them. ", _MODEL]),
        table=table(_COLUMNS, rows),
        choices=joined(map(choice, range(len(rows)))),
        data=Markup(encoded({"activities": columns(activities), "count": len(rows)})),
    )
