"""Every `python` block of the manual is a whole program. Those for other frameworks run with their tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual import PAGES, ROOT, local_links, programs

PROGRAMS = {
    f"{page.relative_to(ROOT)}:{line}": source
    for page in PAGES
    if not page.is_relative_to(ROOT / "docs/integrations")
    for line, source in programs(page).items()
}


@pytest.mark.parametrize("place", PROGRAMS)
def test_the_program_runs_in_an_empty_folder(place, tmp_path, monkeypatch, nats_binary):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "program.py").write_text(PROGRAMS[place])

    run = subprocess.run(
        [sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )

    assert run.returncode == 0, run.stderr
    assert "never awaited" not in run.stderr


def test_every_link_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in local_links(page)]

    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []
