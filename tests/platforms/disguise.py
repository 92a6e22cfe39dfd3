"""Linux, made to look like Windows to Tenuto's own modules. Its libraries still see Linux.

Windows's rules for files hold under the working folder. None of it can be undone, so this is for a
process of its own. As a script, it is the offline command line in that disguise.
"""

import builtins
import errno
import io
import os
import re
import signal
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace

# Stands for Ctrl-Break, which also ends a process that has no handler.
SIGBREAK = signal.SIGUSR1

_POSIX_MODULES = "crypt curses fcntl grp posix pty pwd readline resource syslog termios tty"
_SIGNALS = "ABRT|FPE|ILL|INT|SEGV|TERM|_DFL|_IGN"
_MISSING = {
    "os": "fork.*|register_at_fork|[gs]et(e?[ug]id|pgid|pgrp|sid|priority|loadavg)|killpg|sched_.*|"
    "l?chown|fchmod|fdatasync|sync|f?statvfs|sysconf|uname|nice|mkfifo|lockf|pread|pwrite|posix_.*|"
    "wait[34]?|waitid|WNOHANG|O_(DIRECTORY|NOFOLLOW|NONBLOCK|CLOEXEC|SYNC)|.*xattr|exec[lv].*",
    "signal": f"SIG(?!({_SIGNALS})$).*|alarm|pause|[gs]etitimer|pthread_.*|sig(?!nal$).*",
    "time": "tzset|clock_.*|CLOCK_.*",
    "mmap": "MAP_.*|PROT_.*|MADV_.*",
}
_TICK = 1 / 64
_FORBIDDEN = re.compile(r'(?i).*[<>:"|?*\\\0-\x1f].*|.*[ .]|(con|prn|aux|nul|com\d|lpt\d)(\..*)?')


class _Disguised(ModuleType):
    def __init__(self, module, changed):
        vars(self).update(changed, _module=module, __name__=module.__name__)

    def __getattr__(self, name):
        if re.fullmatch(_MISSING.get(self.__name__, ""), name):
            raise AttributeError(f"Windows has no {self.__name__}.{name}")
        return getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def _process(*arguments):
    import psutil

    process = psutil.Process(*arguments)
    memory = process.memory_info
    process.memory_info = lambda: SimpleNamespace(**memory()._asdict(), peak_wset=memory().rss)
    return process


def _library(name):
    raise FileNotFoundError(f"Windows has no {name}")


_CHANGED = {
    "ctypes": {"CDLL": _library},
    "sys": {"platform": "win32"},
    "os": {"name": "nt"},
    "platform": {"system": lambda: "Windows", "libc_ver": lambda: ("", "")},
    "signal": {"SIGBREAK": SIGBREAK},
    "time": {"monotonic": lambda: time.monotonic() // _TICK * _TICK},
    "psutil": {"Process": _process},
}


def _hide_posix():
    usual = builtins.__import__

    def disguised(name, globals=None, locals=None, fromlist=(), level=0):
        is_ours = (globals or {}).get("__name__", "").partition(".")[0] == "tenuto"
        if is_ours and name in _POSIX_MODULES.split():
            raise ModuleNotFoundError(f"Windows has no {name}", name=name)
        module = usual(name, globals, locals, fromlist, level)
        if is_ours and module.__name__ in _MISSING | _CHANGED:
            return _Disguised(module, _CHANGED.get(module.__name__, {}))
        return module

    builtins.__import__ = disguised


def _use_a_code_page():
    usual = io.open

    def opening(file, mode="r", buffering=-1, encoding=None, *rest, **named):
        if "b" not in mode and encoding in (None, "locale"):
            encoding = "cp1252"
        return usual(file, mode, buffering, encoding, *rest, **named)

    builtins.open = io.open = opening
    sys.stdout.reconfigure(encoding="cp1252", errors="strict")
    sys.stderr.reconfigure(encoding="cp1252", errors="backslashreplace")
    # With -X warn_default_encoding, this catches even a text that the code page happens to hold.
    warnings.filterwarnings("error", category=EncodingWarning, module=r"tenuto\b")
    warnings.filterwarnings("ignore", category=EncodingWarning, append=True)


def _refusal(path, number, words):
    error = PermissionError(errno.EACCES, words, str(path))
    error.winerror = number
    return error


def _open_files():
    """Those that this process has open or mapped."""
    maps = Path("/proc/self/maps").read_text(encoding="utf-8").splitlines()
    names = {line.split(maxsplit=5)[-1] for line in maps}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # The listing's own descriptor is closed by now.
            names.add(str(descriptor.readlink()))
    return names


class _FileRules:
    """An audit hook. Its virus scanner refuses the first try to move a file."""

    def __init__(self, root):
        self._root, self._scanned = root, set()

    def __call__(self, event, arguments):
        match event, arguments:
            case "os.rename", (source, target, *_) if self._holds_for(source):
                self._check_name(target)
                self._check_closed(source, target)
                self._scan(os.fspath(source))
            case ("os.remove", (path, -1)) | ("shutil.rmtree", (path, _)) if self._holds_for(path):
                # filelock works otherwise on Windows.
                if "lock" not in Path(path).name:
                    self._check_closed(path)
            case "os.mkdir", (path, *_) if self._holds_for(path):
                self._check_name(path)
            case "open", (path, _, flags) if self._holds_for(path):
                if flags & os.O_CREAT:
                    self._check_name(path)
                if Path(path).is_dir() and sys._getframe(1).f_globals["__name__"] != "shutil":
                    raise _refusal(path, 5, "Access is denied")
            case "os.symlink", (_, path, _) if self._holds_for(path):
                raise _refusal(path, 1314, "A required privilege is not held by the client")

    def _holds_for(self, path):
        return isinstance(path, str | Path) and self._root in Path(path).absolute().parents

    def _check_name(self, path):
        if _FORBIDDEN.fullmatch(Path(path).name):
            raise OSError(errno.EINVAL, "The file name is incorrect", str(path))

    def _check_closed(self, *paths):
        held = _open_files()
        for path in paths:
            if any(f"{name}/".startswith(f"{Path(path).resolve()}/") for name in held):
                raise _refusal(path, 32, "The file is being used by another process")

    def _scan(self, path):
        # Waiting for each of espeak-ng's hundreds of files would show no more.
        if path not in self._scanned and "espeak-ng-data" not in path:
            self._scanned.add(path)
            raise _refusal(path, 5, "Access is denied")
        self._scanned.discard(path)


def _rename_replaces_nothing():
    usual = os.rename

    def rename(source, target, **folders):
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "The file already exists", str(target))
        usual(source, target, **folders)

    os.rename = rename


def put_on():
    assert "tenuto" not in sys.modules, "Tenuto has already seen Linux"
    assert sys.flags.warn_default_encoding
    _hide_posix()
    _use_a_code_page()
    _rename_replaces_nothing()
    sys.addaudithook(_FileRules(Path.cwd()))
    # A shell starts its background jobs deaf to Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    put_on()
    from tests.docs import offline

    offline.main()
