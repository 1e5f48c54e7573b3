import os

import psutil
import pytest

from band_opencode.core.errors import SetupError
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.acp.launcher import Launcher
from band_opencode.opencode.process.launching import guarded

# It ignores SIGTERM, and leaves a command in a session of its own whose parent has gone.
STUBBORN = "trap '' TERM; (setsid sleep 600 & echo $!); echo $$; exec sleep 600"


@pytest.mark.parametrize("ending", ["released", "killed"])
async def test_nothing_that_a_guarded_program_started_is_left(ending):
    async with guarded(["sh", "-c", STUBBORN], os.environ) as process:
        command, program = [psutil.Process(int(await process.stdout.readline())) for _ in range(2)]
        if ending == "killed":
            program.kill()
            await process.wait()
    assert (command.is_running(), program.is_running(), process.returncode) == (False, False, 137)


@pytest.mark.parametrize("config", ["{ // mine\n}", "[]", '{"instructions": "a.md"}'])
def test_a_config_that_cannot_be_merged_is_named(config, tmp_path):
    with pytest.raises(SetupError, match="OPENCODE_CONFIG_CONTENT must be"):
        Launcher(None, Secrets(), {"OPENCODE_CONFIG_CONTENT": config}, tmp_path)
