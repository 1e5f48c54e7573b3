"""Keeps known secret values out of text."""

import re
from collections.abc import Iterable
from typing import Any

# Masking a shorter value would garble ordinary words.
MIN_SECRET_LENGTH = 8
MAX_FOUND = 2_000
MASK = "[secret]"


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: set[str] = set()
        self._found: dict[str, None] = {}  # oldest first
        self._pattern: re.Pattern[str] | None = None
        self.add(*values)

    def add(self, *values: str) -> None:
        self._values.update(value for value in values if len(value) >= MIN_SECRET_LENGTH)
        self._compile()

    def add_found(self, values: Iterable[str]) -> None:
        """Values from a project's files. Anyone may have written those, so only the newest are kept."""
        new = [value for value in values if len(value) >= MIN_SECRET_LENGTH and value not in self._found]
        if new:
            self._found = dict.fromkeys([*self._found, *new][-MAX_FOUND:])
            self._compile()

    def _compile(self) -> None:
        if values := self._values | self._found.keys():
            longest_first = sorted(values, key=len, reverse=True)
            self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def found_in(self, text: str) -> list[str]:
        return self._pattern.findall(text) if self._pattern else []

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
