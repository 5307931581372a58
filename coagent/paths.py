"""One lease name for each file, however its path is spelled and whichever folder an agent runs in."""

import os
import unicodedata
from pathlib import Path

from coagent import checks, limits
from coagent.errors import InvalidValue


def lease_name(path: str) -> str:
    """Relative to the file's Git checkout, or else absolute. A folder's name ends in `/`."""
    if not checks.text(path, "A path", limits.NAME_CHARACTERS) or "\0" in path:
        raise InvalidValue(f"{path!r} is not a path.")
    if "*" in path:
        raise InvalidValue(f"{path!r} is a pattern. Name the files, or their folder.")
    spelled = path.replace("\\", "/")
    full = Path(os.path.realpath(os.path.expanduser(spelled)))
    root = _checkout(full)
    if full == root or (_checkout(Path.cwd()) or Path.cwd()).is_relative_to(full):
        raise InvalidValue(f"{path!r} is the whole project. Name files or folders inside it.")
    name = (full.relative_to(root) if root else full).as_posix()
    is_folder = os.path.isdir(full) or (spelled.endswith("/") and not os.path.exists(full))
    return unicodedata.normalize("NFC", name + "/" if is_folder else name)


def _checkout(path: Path) -> Path | None:
    """The outermost, so that a folder covers the clones and submodules in it. A worktree stands alone."""
    found = None
    for folder in (path, *path.parents):
        if os.path.exists(git := folder / ".git"):
            found = folder
            if git.is_file():
                gitdir = os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
                if os.path.exists(folder / gitdir / "commondir"):
                    break
    return found
