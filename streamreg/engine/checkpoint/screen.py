"""What the columns have held, by which their codes are judged, in a checkpoint."""

from streamreg.features.screen import Column, Screen
from streamreg.model.document import Document, number


def write(screen: Screen) -> list[Document]:
    return [
        {
            "column": name,
            "low": number(column.low),
            "high": number(column.high),
            "sampled": column.sampled,
            "total": number(column.total),
            "prices": column.prices,
            "on_trial": list(column.on_trial),
            "foreseen": list(column.foreseen),
        }
        for name, column in screen.columns.items()
    ]


def read(entries: list[Document]) -> Screen:
    return Screen({entry["column"]: _read_column(entry) for entry in entries})


def _read_column(entry: Document) -> Column:
    return Column(
        low=float(entry["low"]),
        high=float(entry["high"]),
        sampled=int(entry["sampled"]),
        total=float(entry["total"]),
        prices=int(entry["prices"]),
        on_trial=tuple(map(float, entry["on_trial"])),
        foreseen=tuple(map(float, entry["foreseen"])),
    )
