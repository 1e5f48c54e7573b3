"""Keeps known secret values out of text."""

import re
from collections.abc import Iterable
from typing import Any

# Masking a shorter value would garble ordinary words.
MIN_SECRET_LENGTH = 8
MASK = "[secret]"


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self.add(*values)

    def add(self, *values: str) -> None:
        self._values.update(value for value in values if len(value) >= MIN_SECRET_LENGTH)
        if self._values:
            longest_first = sorted(self._values, key=len, reverse=True)
            self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def mask_within(self, value: Any) -> Any:
        """Mask every string in a JSON-like value."""
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, dict):
            return {self.mask_within(key): self.mask_within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_within(item) for item in value]
        return value
