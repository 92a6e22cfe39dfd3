"""Commands for the user to paste: into a POSIX shell, or on Windows into cmd.exe or PowerShell."""

import re
import shlex
import sys


def quoted(word: str) -> str:
    is_windows = sys.platform == "win32"
    if re.fullmatch(r"[\w./\\:=+-]+" if is_windows else r"[\w./:=+,@%-]+", word):
        return word
    # cmd.exe knows no single quotes. Double ones serve every shell while they hold nothing active.
    if is_windows or not re.search(r'["$`\\!]', word):
        return '"' + word.replace('"', '""') + '"'
    return shlex.quote(word)


def command_line(program: str, *arguments: str) -> str:
    line = " ".join(map(quoted, (program, *arguments)))
    # PowerShell takes a quoted first word for a string, and cmd.exe refuses its cure, the `&`.
    return f"cmd /c call {line}" if sys.platform == "win32" and line[0] == '"' else line
