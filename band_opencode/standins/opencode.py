"""The real OpenCode, offline, in a scratch home and with the scripted model as its only provider."""

import asyncio
import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx

from band_opencode.net.ports import ReservedPort

START_TIMEOUT_S = 60
PROBE_TIMEOUT_S = 0.15  # a request that arrives just as the port opens is never answered
STOP_TIMEOUT_S = 5
REQUEST_TIMEOUT_S = 60

PLUGIN = Path(__file__).parents[1] / "opencode/process/opencode_plugin"
SWITCHES = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
}


class OpenCodeStartError(RuntimeError):
    pass


def opencode_environment(
    home: Path, model_url: str, config: dict[str, Any] | None = None, path: str | None = None
) -> dict[str, str]:
    """Prepare `home` and return a whole environment for OpenCode. Only PATH is taken from ours, unless it is given."""
    home = home.resolve()
    folders = {
        "HOME": home,
        "XDG_CONFIG_HOME": home / ".config",
        "XDG_DATA_HOME": home / ".local/share",
        "XDG_STATE_HOME": home / ".local/state",
        "XDG_CACHE_HOME": home / ".cache",
        "TMPDIR": home / "tmp",
    }
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    forestall_plugin_install(folders["XDG_CONFIG_HOME"] / "opencode")
    # Loading the built-in catalog of hosted models would cost the first turn about a second and 200 MB.
    empty_catalog = home / "models.json"
    empty_catalog.write_text("{}")
    return {
        **{name: str(folder) for name, folder in folders.items()},
        **SWITCHES,
        "PATH": path or os.environ.get("PATH", os.defpath),
        "npm_config_offline": "true",  # for a project's `.opencode` folder, where it would fetch its plugin package
        "OPENCODE_MODELS_PATH": str(empty_catalog),
        "OPENCODE_CONFIG_CONTENT": json.dumps(_merged(_base_config(model_url), config or {})),
    }


class OpenCodeServer:
    """`opencode serve` on a loopback port. The port and the sessions stay the same across restarts."""

    def __init__(
        self,
        home: Path,
        model_url: str,
        config: dict[str, Any] | None = None,
        password: str = "standin-password",
        path: str | None = None,
    ) -> None:
        self.password = password
        config = {"plugin": [PLUGIN.as_uri()]} | (config or {})  # as in the unit that `install` writes
        self.environment = opencode_environment(home, model_url, config, path) | {"OPENCODE_SERVER_PASSWORD": password}
        self._reserved = ReservedPort()
        self.port = self._reserved.number
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path = home / "opencode.log"
        self._home = home
        self._process: asyncio.subprocess.Process | None = None

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    @property
    def pid(self) -> int | None:
        """None unless the server is running."""
        return self._process.pid if self._process and self._process.returncode is None else None

    def client(self) -> httpx.AsyncClient:
        auth = ("opencode", self.password)
        return httpx.AsyncClient(base_url=self.url, auth=auth, timeout=REQUEST_TIMEOUT_S, trust_env=False)

    async def start(self) -> None:
        """Returns once the server is healthy. Does nothing if it is running."""
        if self.pid:
            return
        program = shutil.which("opencode", path=self.environment["PATH"])
        if program is None:
            raise OpenCodeStartError("`opencode` is not on PATH. Install it with `npm install -g opencode-ai`.")
        with self.log_path.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                Path(program).absolute(),
                *("serve", "--hostname", "127.0.0.1", "--port", str(self.port)),
                env=self.environment,
                cwd=self._home,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            await self._until_healthy()
        except BaseException:
            await self.kill()
            raise

    async def stop(self) -> None:
        """SIGTERM, then SIGKILL for whatever is left."""
        await self._end(signal.SIGTERM)

    async def kill(self) -> None:
        """SIGKILL, for the commands that it is running too."""
        await self._end(signal.SIGKILL)

    async def _end(self, first_signal: signal.Signals) -> None:
        process, self._process = self._process, None
        if process is None or process.returncode is not None:
            return
        groups = _process_groups_under(process.pid)
        try:
            _signal_group(process.pid, first_signal)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
        finally:
            for group in groups:
                _signal_group(group, signal.SIGKILL)
            await process.wait()

    async def _until_healthy(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(START_TIMEOUT_S), self.client() as client:
                while self.pid:
                    with suppress(httpx.TransportError):
                        health = await client.get("/global/health", timeout=PROBE_TIMEOUT_S)
                        if "html" in health.headers.get("content-type", ""):  # OpenCode 2's page is up before its API
                            health = await client.get("/api/session/active", timeout=PROBE_TIMEOUT_S)
                        if health.is_success:
                            return
                    await asyncio.sleep(0.03)
        problem = f"was not healthy after {START_TIMEOUT_S} s" if self.pid else "exited while starting"
        raise OpenCodeStartError(f"OpenCode {problem}: {self.log_path.read_text(errors='replace')[-1000:].strip()}")


def _base_config(model_url: str) -> dict[str, Any]:
    limit = {"context": 200_000, "output": 8_000}
    models = {
        "basic": {
            "limit": limit,
            "cost": {"input": 1, "output": 2},
            "modalities": {"input": ["text"], "output": ["text"]},
        },
        "smart": {
            "limit": limit,
            "cost": {"input": 5, "output": 25},
            "attachment": True,
            "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
            "variants": {"low": {"reasoningEffort": "low"}, "high": {"reasoningEffort": "high"}},
        },
    }
    options = {"baseURL": model_url, "apiKey": "scripted-api-key"}
    return {
        "share": "disabled",
        "model": "scripted/basic",
        "enabled_providers": ["scripted"],
        "provider": {"scripted": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}},
    }


def _merged(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merged(base.get(key), value) for key, value in override.items()}
    return override


def forestall_plugin_install(config_dir: Path) -> None:
    """OpenCode fetches its plugin package in the background unless it appears to be installed."""
    (config_dir / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (config_dir / "package-lock.json").write_text(json.dumps(lock))


def _process_groups_under(pid: int) -> set[int]:
    """OpenCode gives each shell command a process group of its own. Linux lists them as children in /proc."""
    groups = set()
    with suppress(FileNotFoundError, ProcessLookupError):
        groups.add(os.getpgid(pid))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(FileNotFoundError, ProcessLookupError):
                groups.update(*(_process_groups_under(int(child)) for child in children.read_text().split()))
    return groups


def _signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, number)
