"""How a feed tells the run whether it can be read."""

from dataclasses import dataclass

from streamreg.sources.base import Piece


@dataclass(kw_only=True)
class FeedStatus(Piece):
    """A piece without rows, given when trouble begins, changes or ends."""

    trouble: str | None
