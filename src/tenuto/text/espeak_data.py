"""espeak-ng's data folder, by a name that it can open. Given another, it ends the process."""

import ctypes
import sys
from pathlib import Path

from piper.phonemize_espeak import ESPEAK_DATA_DIR

from tenuto.errors import InputError


def data_folder() -> Path:
    name = str(ESPEAK_DATA_DIR)
    if sys.platform == "win32" and not name.isascii():
        # It takes UTF-8 for the system's code page. A path's 8.3 form is ASCII, where one is kept.
        short = ctypes.create_unicode_buffer(2**15)
        ctypes.windll.kernel32.GetShortPathNameW(name, short, len(short))
        if not (short.value and short.value.isascii()):
            raise InputError(
                f"{name}: espeak-ng cannot open a path with letters beyond A to Z. Install Tenuto "
                "again in a folder such as C:\\tenuto."
            )
        return Path(short.value)
    return Path(name)
