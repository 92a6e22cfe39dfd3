"""A stand-in for Colab. The working folder is its machine, and a folder beside that is Drive."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.support import ROOT

# The notebook's Python. Its pip only resolves, among what is installed.
_PYTHON = """#!/bin/sh
module=$2; shift 2
[ "$module" = pip ] && exec "{python}" -m pip "$@" --dry-run --no-index
[ "$module" = tenuto ] && exec "{python}" -m tests.docs.offline "$@"
"""


def _filled(line, form):
    field = re.match(r"(\w+) = .*# @param", line)
    return f"{field[1]} = {form[field[1]]!r}\n" if field and field[1] in form else line


class Colab:
    """`uploads` has the files that the user picks, for each time that they are asked."""

    def __init__(self, folder, monkeypatch, uploads):
        self.drive, self.uploads, self.downloads, self.shown = folder / "drive", uploads, [], []
        (self.drive / "MyDrive").mkdir(parents=True)
        self._folder, self._patch = folder, monkeypatch
        python = folder / "python"
        python.write_text(_PYTHON.format(python=sys.executable))
        python.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(python))
        monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        colab = SimpleNamespace(
            drive=SimpleNamespace(mount=lambda place: Path(place).symlink_to(self.drive)),
            files=SimpleNamespace(upload=self._upload, download=self.downloads.append),
        )
        display = SimpleNamespace(Audio=lambda filename: filename, display=self.shown.append)
        monkeypatch.setitem(sys.modules, "google.colab", colab)
        monkeypatch.setitem(sys.modules, "IPython.display", display)

    def _upload(self):
        return {shutil.copy(path, path.name): path.read_bytes() for path in self.uploads.pop(0)}

    def run_all(self, machine, form, **names):
        """On a new machine. `form` has the fields that the user fills in."""
        (place := self._folder / machine).mkdir()
        self._patch.chdir(place)
        self._patch.setenv("TENUTO_CACHE", str(place / "cache"))
        for cell in json.loads((ROOT / "examples/colab.ipynb").read_bytes())["cells"]:
            if cell["cell_type"] == "code":
                source = "".join(_filled(line, form) for line in cell["source"])
                exec(compile(source, cell["id"], "exec"), names)
        return names
