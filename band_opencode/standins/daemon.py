"""The real daemon as a child process, with its config file and its log."""

import asyncio
import json
import signal
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

STOP_TIMEOUT_S = 15
MAX_LOG_LINES = 20_000


class DaemonProcess:
    def __init__(self, folder: Path, config: dict[str, Any], environment: Mapping[str, str]) -> None:
        self.config = config  # written at each start
        self.environment = dict(environment)
        self.config_path = folder / "band-opencode.toml"
        self.state_dir = folder / "state"
        self.lines: deque[str] = deque(maxlen=MAX_LOG_LINES)
        self._process: asyncio.subprocess.Process | None = None
        self._reader: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        return self._process.pid if self._process and self._process.returncode is None else None

    def logged(self, event: str) -> list[dict[str, Any]]:
        entries = (json.loads(line) for line in self.lines if line.startswith("{"))
        return [entry for entry in entries if entry.get("event") == event]

    def write_config(self) -> None:
        self.config_path.parent.mkdir(parents=True, exist_ok=True)
        self.config_path.touch(mode=0o600)
        config = {"state_dir": str(self.state_dir)} | self.config
        self.config_path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in config.items()), "utf-8")

    async def start(self, *flags: str) -> None:
        self.write_config()
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "band_opencode", "run", "--config", str(self.config_path), *flags),
            env=self.environment,
            cwd=self.config_path.parent,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
            limit=2**22,
        )
        assert self._process.stdout
        self._reader = asyncio.create_task(self._read(self._process.stdout))

    async def wait(self) -> int:
        """Its exit code, once it has ended and its log is complete."""
        assert self._process and self._reader
        await asyncio.shield(self._reader)
        return await self._process.wait()

    async def stop(self) -> int | None:
        """SIGTERM, and SIGKILL if that is not enough."""
        if self._process is None:
            return None
        if self.pid:
            self._process.send_signal(signal.SIGTERM)
        try:
            return await asyncio.wait_for(self.wait(), STOP_TIMEOUT_S)
        finally:
            await self.kill()

    async def kill(self) -> None:
        if self._process and self.pid:
            self._process.kill()
            await self.wait()

    async def _read(self, output: asyncio.StreamReader) -> None:
        async for line in output:
            self.lines.append(line.decode(errors="replace").rstrip())


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)
