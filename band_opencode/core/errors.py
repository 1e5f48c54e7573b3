"""Errors that stop an agent or the daemon. Each message is one line that includes the fix."""


class FatalError(Exception):
    exit_code = 1


class SetupError(FatalError):
    """Starting again cannot help until a person acts: a bad config, a refused key, a second instance."""

    exit_code = 78  # EX_CONFIG, which the systemd units do not restart on


class StorageError(FatalError):
    """State could not be written. Starting again may help once there is space."""

    exit_code = 74  # EX_IOERR


class NeedsRoot(FatalError):
    """The command line adds the fix: the same command with `sudo`."""
