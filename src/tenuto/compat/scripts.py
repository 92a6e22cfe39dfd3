"""Running a script with Coqui's `trainer` resolving to ours."""

import argparse
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from tenuto.errors import InputError, install_command

API_VARIABLE = "TENUTO_COQUI_API"
APIS = ("0.0.36", "0.4")
NEEDS_COQPIT = f"Coqui scripts need coqpit-config. Run: {install_command('coqui')}"

_ALIAS_FOLDER = Path(__file__).with_name("alias")


def run_coqui(
    script: str | Path,
    arguments: Sequence[str] = (),
    *,
    module: bool = False,
    devices: int = 1,
    api: str | None = None,
) -> None:
    """Run a file, or with `module` an importable module, as `__main__`.

    `api` names the form of the model's hooks where their signatures do not tell it. A run that
    fails raises SystemExit with its exit code.
    """
    if api not in (None, *APIS):
        raise InputError(f"api: {api!r} is not known. Choose from: {', '.join(APIS)}.")
    if find_spec("coqpit") is None:
        raise InputError(NEEDS_COQPIT)
    if module and script == "trainer.distribute":
        distribute(arguments, api)
        return
    if not module and not Path(script).is_file():
        raise InputError(f"{script}: no such script. Check the path, or give -m for a module.")
    if devices != 1:
        # The engine imports torch, which `tenuto --help` and a lone script must not wait for.
        from tenuto.engine.runtime import launching

        launching.check_devices(devices)
        work = partial(
            _run_as_a_rank, script=script, arguments=[*arguments], module=module, api=api
        )
        launching.run_ranks(devices, work)
        return
    home = Path.cwd() if module else Path(script).resolve().parent
    with _as_main([str(script), *arguments], home, api):
        if module:
            _require_module(str(script))
            runpy.run_module(str(script), run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")


def _run_as_a_rank(script: str | Path, arguments: list[str], module: bool, api: str | None) -> None:
    """This process is Tenuto's own, so it tunes its allocator as the command line does."""
    from tenuto.nn.cpu.allocator import reusing_freed_memory

    with reusing_freed_memory():
        run_coqui(script, arguments, module=module, api=api)


def distribute(arguments: Sequence[str] | None = None, api: str | None = None) -> None:
    """Coqui's launcher: `--script FILE --gpus 0,1`. Every other flag reaches the script."""
    parser = argparse.ArgumentParser("trainer.distribute", allow_abbrev=False)
    parser.add_argument("--script", required=True)
    parser.add_argument("--gpus")
    own, others = parser.parse_known_args(arguments)
    gpus = get_gpus(own)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    run_coqui(own.script, others, devices=len(gpus), api=api)


def get_gpus(args: argparse.Namespace) -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES") or args.gpus or ""
    if not (gpus := named.replace(",", " ").split()):
        raise InputError("--gpus: name the devices, such as --gpus 0,1.")
    return gpus


def _require_module(name: str) -> None:
    parts = name.split(".")
    for length in range(1, len(parts) + 1):
        if not all(parts) or find_spec(".".join(parts[:length])) is None:
            raise InputError(f"{name}: no such module. Install it in Tenuto's environment.")


@contextmanager
def _as_main(argv: list[str], home: Path, api: str | None) -> Iterator[None]:
    if "trainer" in sys.modules:
        raise InputError("`trainer` is already imported. Run the script in a new process.")
    outside = sys.argv, list(sys.path), os.environ.get(API_VARIABLE, "")
    sys.argv = argv
    sys.path[:0] = [str(_ALIAS_FOLDER), str(home)]
    os.environ[API_VARIABLE] = api or outside[2]
    # A script that puts another folder first on its path must still get ours.
    sys.meta_path.insert(0, _OursFirst)
    try:
        yield
    finally:
        sys.meta_path.remove(_OursFirst)
        sys.argv, sys.path[:], os.environ[API_VARIABLE] = outside
        for name in [name for name in sys.modules if name.partition(".")[0] == "trainer"]:
            del sys.modules[name]


class _OursFirst:
    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(_ALIAS_FOLDER)]) if name == "trainer" else None
