"""`run`: the daemon."""

import asyncio
from argparse import Namespace

import structlog

from band_opencode.core.errors import FatalError
from band_opencode.core.secrets import Secrets
from band_opencode.ops.logs import configure_logging
from band_opencode.settings import load_settings


def run(args: Namespace) -> int:
    settings = load_settings(args.config, agents=args.agents)
    secrets = Secrets(settings.secret_values())
    configure_logging(settings.log_level, secrets)

    from band_opencode import daemon  # a bad config is reported without waiting for this

    try:
        asyncio.run(daemon.run(settings, secrets, serve=args.serve))
    except FatalError as error:
        error.args = (secrets.mask(str(error)),)
        raise
    except Exception:
        # Python's own report of a crash would not be masked.
        structlog.get_logger().exception("the daemon crashed")
        return 1
    return 0
