"""Files from the Hugging Face hub, kept in its own cache."""

from pathlib import Path

from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from tenuto.errors import InputError


def download(repository: str, file: str, *, revision: str | None = None, fix: str) -> Path:
    """`fix` tells the user what to do if the file cannot be had."""
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{file} could not be downloaded from {repository} ({reason}). {fix}"
        ) from error


def download_if_present(repository: str, file: str, *, revision: str, fix: str) -> Path | None:
    """None only if the hub says, or has said before, that the commit has no such file."""
    if try_to_load_from_cache(repository, file, revision=revision) is _CACHED_NO_EXIST:
        return None
    try:
        return download(repository, file, revision=revision, fix=fix)
    except InputError as error:
        cause = error.__cause__
        if isinstance(cause, EntryNotFoundError) and not isinstance(cause, LocalEntryNotFoundError):
            return None
        raise


def commit_of(downloaded: Path, file: str) -> str:
    """The revision that `file` came from, so that the files beside it can match."""
    return downloaded.parents[file.count("/")].name
