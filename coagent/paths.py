"""One lease name for each file, however its path is spelled and whichever folder an agent runs in."""

import os
import unicodedata
from pathlib import Path

from coagent import checks, limits
from coagent.errors import InvalidValue


def lease_name(path: str) -> str:
    """Relative to the enclosing Git checkout, or else the current folder. A folder's name ends in `/`."""
    if not checks.text(path, "A path", limits.NAME_CHARACTERS) or "\0" in path:
        raise InvalidValue(f"{path!r} is not a path.")
    if "*" in path:
        raise InvalidValue(f"{path!r} is a pattern. Name the files, or their folder.")
    here, spelled = Path.cwd(), path.replace("\\", "/")
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    full = Path(os.path.realpath(os.path.expanduser(spelled)))
    if root.is_relative_to(full):
        raise InvalidValue(f"{path!r} is the whole project. Name files or folders inside it.")
    name = (full.relative_to(root) if full.is_relative_to(root) else full).as_posix()
    is_folder = os.path.isdir(full) or (spelled.endswith("/") and not os.path.exists(full))
    return unicodedata.normalize("NFC", name + "/" if is_folder else name)
