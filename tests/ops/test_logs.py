import io
import json
import logging

import pytest
import structlog

from band_opencode.core.secrets import Secrets
from band_opencode.ops.logs import configure_logging

SECRET = 'pass"wörd\\tail'
log = structlog.get_logger()


@pytest.fixture(autouse=True)
def restore_logging():
    config, handlers, level = structlog.get_config(), logging.root.handlers[:], logging.root.level
    yield
    structlog.configure(**config)
    logging.root.handlers, logging.root.level = handlers, level
    logging.captureWarnings(False)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def capture(level, secrets=None, kind=io.StringIO):
    file = kind()
    configure_logging(level, secrets or Secrets(), file)
    return file


def lines(file):
    return [json.loads(line) for line in file.getvalue().splitlines()]


def test_every_line_says_where_it_happened():
    file = capture("info")
    log.info("outside")
    with structlog.contextvars.bound_contextvars(agent="coder", room="r"):
        log.warning("inside", turn=3)
        logging.getLogger("library").error("at %s", "100%s")
    assert [(line["event"], line["level"], line["agent"], line["room"], line["turn"]) for line in lines(file)] == [
        ("outside", "info", None, None, None),
        ("inside", "warning", "coder", "r", 3),
        ("at 100%s", "error", "coder", "r", None),
    ]


def test_audit_lines_pass_any_level():
    file = capture("error")
    log.debug("detail")
    log.warning("worry")
    log.info("audit", decision="approve")
    assert [line["event"] for line in lines(file)] == ["audit"]


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_secrets_are_masked_wherever_they_hide(kind):
    secrets = Secrets()
    file = capture("debug", secrets, kind)
    secrets.add(SECRET)
    a_local = "-".join(["never", "shown"])
    try:
        raise ValueError(f"bad {SECRET}")
    except ValueError as error:
        log.exception(f"saw {SECRET}", error=error, nested={SECRET: [{"deep": (SECRET,)}]})
        logging.getLogger("library").exception("sent %s", SECRET)
    text = file.getvalue()
    assert "tail" not in text
    assert text.count("[secret]") == 7
    assert text.count("Traceback") == 2
    assert a_local not in text
