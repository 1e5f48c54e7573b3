"""`run`: the daemon."""

import asyncio
import gc
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from band_opencode.core.errors import FatalError
from band_opencode.core.secrets import Secrets


def run(args: Namespace) -> int:
    gc.set_threshold(10_000)  # at the default, collecting takes a third of the start-up time
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # it waits for the daemon's handler; imports take a while
    from band_opencode.settings import load_settings
    from band_opencode.settings.rereading import ConfigSource

    settings = load_settings(args.config, agents=args.agents)
    source = ConfigSource.find(args.config, args.agents, settings.environ)
    secrets = Secrets(settings.secret_values())
    with _hidden("rich"), _hidden("click"):  # with what follows them, 6 MB for output that we never draw
        import httpx  # noqa: F401
        import structlog
    from band_opencode import daemon
    from band_opencode.ops.logs import configure_logging

    configure_logging(settings.log_level, secrets)
    try:
        asyncio.run(daemon.run(settings, secrets, source, serve=args.serve))
    except FatalError as error:
        error.args = (secrets.mask(str(error)),)
        raise
    except Exception:
        # Python's own report of a crash would not be masked.
        structlog.get_logger().exception("the daemon crashed")
        return 1
    return 0


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Importing `module` fails inside the block, unless it is loaded already."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get(module) is None:
            del sys.modules[module]
