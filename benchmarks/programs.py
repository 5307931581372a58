"""Finds the servers' programs, or unpacks Debian's into .tools/ without installing anything."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
UNPACKED = ROOT / ".tools/debian"
PACKAGES = {
    "postgres": ("postgresql", "usr/lib/postgresql/*/bin/postgres"),
    "redis-server": ("redis-server", "usr/bin/redis-server"),
    "strace": ("strace", "usr/bin/strace"),
}


class MissingProgram(Exception):
    pass


def find(program: str) -> Path:
    package, pattern = PACKAGES[program]
    if on_path := shutil.which(program):
        return Path(on_path)
    if found := [*Path("/").glob(pattern), *UNPACKED.glob(pattern)] or _unpack(package, pattern):
        return found[0]
    raise MissingProgram(
        f"{program} is not on PATH, and apt-get could not fetch it. Run `apt-get update` and try again, "
        f"or install it (`apt-get install {package}`)."
    )


def environment() -> dict[str, str]:
    """Lets an unpacked program find the libraries that were unpacked with it."""
    libraries = [*UNPACKED.glob("usr/lib/*-linux-*"), *UNPACKED.glob("lib/*-linux-*")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(map(str, libraries)), "LC_ALL": "C.UTF-8"}


def name_nats_server() -> None:
    if not os.environ.get("COAGENT_NATS_SERVER"):
        found = subprocess.run([ROOT / "scripts/find_nats_server.sh"], capture_output=True, text=True)
        if found.returncode:
            raise MissingProgram(found.stderr)
        os.environ["COAGENT_NATS_SERVER"] = found.stdout.strip()


def _unpack(package: str, pattern: str) -> list[Path]:
    if not shutil.which("apt-get"):
        return []
    simulate = ["apt-get", "--simulate", "--no-install-recommends", "install", package]
    lacking = re.findall(
        r"^Inst (\S+)", subprocess.run(simulate, capture_output=True, text=True).stdout, re.M
    )
    with tempfile.TemporaryDirectory() as downloads:
        if subprocess.run(["apt-get", "download", *lacking], cwd=downloads, capture_output=True).returncode:
            return []
        UNPACKED.mkdir(parents=True, exist_ok=True)
        for archive in Path(downloads).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, UNPACKED], check=True)
    return list(UNPACKED.glob(pattern))
