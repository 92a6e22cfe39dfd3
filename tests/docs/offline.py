"""As a script, the command line with stand-ins for Whisper and the hub.

The hub's one Piper voice is the export that `TENUTO_TEST_VOICE` names.
"""

import os
import tempfile
from pathlib import Path

import pytest

from tenuto import cli
from tests.docs import stand_ins


def main():
    with tempfile.TemporaryDirectory() as hub, pytest.MonkeyPatch.context() as patch:
        stand_ins.replace_the_hub(patch, Path(hub), lambda _: os.environ["TENUTO_TEST_VOICE"])
        stand_ins.replace_whisper(patch)
        cli.main()


if __name__ == "__main__":
    main()
