"""Works out a room's view before the model's work, and sweeps its work folder afterwards. It all blocks."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from band_opencode.confine import protected, view
from band_opencode.confine.protected import Baseline
from band_opencode.confine.view import Host, View
from band_opencode.confine.work_folder import Place, WorkFolder, survey
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.core.policy import Policy


class Boundary:
    """One spell of work in one place, or with None in no work folder at all. `record` outlives a kill."""

    def __init__(self, host: Host, policy: Policy, place: Place | None, record: Path) -> None:
        self.place = place
        self._record = record
        self._work_folder: WorkFolder | None = None
        self._baseline: Baseline | None = None
        self._placeholders = ExitStack()
        copies = None
        try:
            if place:
                _require_workable(place.folder, host)
                self._work_folder = survey(place, host.home, host.environment)
                self._placeholders.enter_context(self.placeholders())
                self._baseline = Baseline.take(self._work_folder.roots)
                self._baseline.save(record)
                if self._work_folder.shared_git and place.branches is None:  # a worktree that is being set up
                    copies = Path(mkdtemp(prefix="throwaway-", dir=record.parent))
                    self._placeholders.callback(shutil.rmtree, copies, ignore_errors=True)
            self.view: View = view.build(host, policy, self._work_folder, self._baseline, record.parent, copies)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def placeholders(self) -> Iterator[None]:
        """They are needed for as long as a sandbox has them mounted, which can be longer than this lasts."""
        with ExitStack() as stack:
            if work_folder := self._work_folder:
                for folder, placeholders in work_folder.placeholders_by_lock().items():
                    stack.enter_context(protected.in_place(placeholders, folder))
            yield

    def sweep(self) -> list[Path]:
        return self._baseline.sweep() if self._baseline else []

    def close(self) -> list[Path]:
        with self._placeholders:
            swept = self.sweep()
        self._record.unlink(missing_ok=True)
        return swept


def sweep_after_a_kill(record: Path) -> list[Path]:
    if not record.exists():
        return []
    swept = Baseline.load(record).sweep()
    record.unlink()
    return swept


def _require_workable(folder: Path, host: Host) -> None:
    if not folder.is_dir():
        raise Problem(f"I cannot open {code(str(folder), 300)}. The operator should check `directory` in the config.")
    if host.home.is_relative_to(folder):
        raise Problem(
            "A confined room cannot work in a folder that holds the home folder. "
            "Set `directory` to a project, or `confine = false`."
        )
