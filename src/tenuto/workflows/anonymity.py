"""Making a message safe to publish, since a path tells its user's name and much else."""

import re
import sys
import tempfile
from pathlib import Path

from huggingface_hub import constants

from tenuto.files import cache_root

_ANY_PATH = re.compile(r"""(?<![\w.:/\\>-])(?:[A-Za-z]:[\\/]|\\\\|/|~[\\/])[^\s'",;)]+""")


def without_paths(text: str) -> str:
    """Folders that are known go by name, which also covers their spaces. Of others, none stays."""
    known = {
        Path.home(): "<home>",
        Path.cwd(): "<here>",
        Path(tempfile.gettempdir()): "<temp>",
        Path(sys.prefix): "<environment>",
        Path(__file__).parents[1]: "<tenuto>",
        Path(constants.HF_HUB_CACHE): "<hub cache>",
        cache_root(): "<cache>",
        Path(sys.executable): "python",
    }
    for path in sorted(known, key=lambda each: -len(each.parts)):
        # An error may quote a Windows path with its backslashes doubled.
        spellings = "|".join(map(re.escape, (str(path), repr(str(path))[1:-1], path.as_posix())))
        if len(path.parts) > 1:
            text = re.sub(rf"(?i)(?<![\w.>])(?:{spellings})(?![\w.-]*\w)", known[path], text)
    return _ANY_PATH.sub("<path>", text)
