"""What the station answers when it will not do something."""

from sip17_core.errors import Sip17Error


class Refusal(Sip17Error):
    """A request that cannot be met, with its HTTP status and one line on why."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail.encode(errors="backslashreplace").decode())
        self.status = status
