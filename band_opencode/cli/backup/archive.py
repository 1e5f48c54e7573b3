"""The backup file: a compressed tar of plain files, with no folders, and a manifest that says what each is."""

import gzip
import json
import os
import re
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from band_opencode.core.errors import FatalError

FORMAT = 1
MANIFEST = "band-opencode-backup.json"
MAX_MANIFEST_BYTES = 100_000_000
_NAME = r"^\w[\w.-]{0,200}$"

Name = Annotated[str, Field(pattern=_NAME)]


class Work(BaseModel):
    refs: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]]
    bundle: Name | None = None  # None if the remote has every commit


class SavedRoom(BaseModel):
    directories: dict[str, tuple[str, str]]  # by project: as configured, and with links resolved
    sessions: dict[Annotated[str, Field(pattern="^(confined|shared)$")], Name] = {}
    work: dict[int, Work] = {}  # by task


class Manifest(BaseModel):
    format: int = FORMAT
    made_at: Annotated[float, Field(ge=0, lt=1e11)]
    agents: dict[Name, dict[str, SavedRoom]] = {}  # each has a NAME.sqlite3
    missed: list[str] = []


def new_file(folder: Path, suffix: str) -> Path:
    return folder / f"{os.urandom(8).hex()}.{suffix}"


def write(path: Path, folder: Path, manifest: Manifest) -> None:
    """`folder` is on the same file system, so the archive appears whole or not at all."""
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1))
    names, unfinished = [MANIFEST, *_files_of(manifest)], new_file(folder, "tar.gz")
    unfinished.touch(0o600)
    with unfinished.open("wb") as file:
        with tarfile.open("", "w:gz", file, compresslevel=6) as tar:
            for name in names:
                (folder / name).chmod(0o600)
                tar.add(folder / name, name)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
    parent = os.open(path.parent, os.O_RDONLY)
    os.fsync(parent)
    os.close(parent)


def read(path: Path, folder: Path) -> Manifest:
    """Unpacks it into `folder`."""
    with path.open("rb") as file:
        try:
            with gzip.open(file) as unpacked, tarfile.open(fileobj=unpacked, mode="r|") as tar:
                for member in tar:
                    _unpack(tar, member, folder)
                while unpacked.read(2**20):  # the checksum is at the very end
                    pass
            if not (folder / MANIFEST).exists():
                raise ValueError("it has no manifest")
            document = json.loads((folder / MANIFEST).read_bytes())
            if document["format"] > FORMAT:
                raise FatalError(f"{path} is from a newer band-opencode. Upgrade band-opencode.")
            manifest = Manifest.model_validate(document)
            if missing := [name for name in _files_of(manifest) if not (folder / name).exists()]:
                raise ValueError(f"it lacks {missing[0]}")
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise FatalError(f"{path} is damaged, or is no backup of band-opencode ({cause}).") from None
    return manifest


def _unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    if not (member.isreg() and re.fullmatch(_NAME, member.name)) or (folder / member.name).exists():
        raise ValueError(f"it holds {member.name!r}")
    if member.size > (MAX_MANIFEST_BYTES if member.name == MANIFEST else shutil.disk_usage(folder).free):
        raise FatalError(f"{member.name} is too large to unpack in {folder.parent}. TMPDIR names another place.")
    content = tar.extractfile(member)
    assert content
    with (folder / member.name).open("xb") as file:
        shutil.copyfileobj(content, file)


def _files_of(manifest: Manifest) -> list[str]:
    names = [f"{agent}.sqlite3" for agent in manifest.agents]
    for room in (room for rooms in manifest.agents.values() for room in rooms.values()):
        names += [*room.sessions.values(), *(work.bundle for work in room.work.values() if work.bundle)]
    return names
