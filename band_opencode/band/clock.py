"""What Band's answers and pushes show about its clock."""

import math
import time

DATE_LAG_S = 2  # a `Date` header has whole seconds, and a server may reuse it for another


class BandClock:
    """Keeps bounds on Band's clock minus the monotonic one, which setting the host's clock does not disturb."""

    def __init__(self) -> None:
        self._least, self._most = -math.inf, math.inf

    def answered(self, date: float, round_trip_s: float) -> None:
        least = date - time.monotonic()
        self._narrow(least, least + round_trip_s + DATE_LAG_S)

    def pushed(self, sent_at: float) -> None:
        self._narrow(sent_at - time.monotonic(), math.inf)

    def ahead_s(self) -> float:
        """Band's clock minus the host's: 0 while they may agree, else the lower bound, which pushes make tight."""
        host = time.time() - time.monotonic()
        return 0.0 if self._least <= host <= self._most else self._least - host

    def _narrow(self, least: float, most: float) -> None:
        if least <= self._most and most >= self._least:  # otherwise a clock has moved, and the old bounds are void
            least, most = max(least, self._least), min(most, self._most)
        self._least, self._most = least, most
