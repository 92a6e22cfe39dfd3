"""Files from the Hugging Face hub, kept in its own cache."""

import errno
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import (
    _CACHED_NO_EXIST,
    hf_hub_download,
    list_repo_files,
    snapshot_download,
    try_to_load_from_cache,
)
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)

from tenuto.errors import InputError

_BY_STATUS = {
    401: "the hub refused the login; run `hf auth login`",
    403: "the hub forbids access",
    404: "the hub has no such file",
    429: "the hub's rate limit is reached; wait, or run `hf auth login` for a higher one",
}


class HubError(InputError):
    """`reason` names no file, so that the failures of many files can share a line."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


def download(repository: str, file: str, *, revision: str | None = None, fix: str) -> Path:
    """`fix` tells the user what to do if the file cannot be had."""
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        reason = _reason(error)
        raise HubError(
            f"{file} could not be downloaded from {repository} ({reason}). {fix}", reason
        ) from error


def _reason(error: BaseException) -> str:
    """The client blames the connection for most failures, and keeps the true one as the cause."""
    chain = list(_with_causes(error))
    for each in chain:
        if isinstance(each, GatedRepoError):
            return "it is gated; accept its terms on its page, then run `hf auth login`"
        if isinstance(each, RepositoryNotFoundError):
            return "there is no such repository, or it is private and needs `hf auth login`"
        if isinstance(each, HfHubHTTPError):
            status = each.response.status_code
            return _BY_STATUS.get(status, f"the hub answered with error {status}; try again later")
        if isinstance(each, OfflineModeIsEnabled):
            return "it is not in the cache, and HF_HUB_OFFLINE is set"
        if isinstance(each, OSError) and each.errno == errno.ENOSPC:
            return "the disk is full; free some space, or move the cache with HF_HOME"
    said = (str(chain[-1]).strip() or type(chain[-1]).__name__).splitlines()[0]
    is_connection = isinstance(error, LocalEntryNotFoundError) and len(chain) > 1
    return f"the hub cannot be reached: {said}" if is_connection else said


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def download_once(repository: str, file: str, *, fix: str) -> Path:
    """As `download`, but a copy in the cache is taken without asking the hub for a newer one."""
    cached = try_to_load_from_cache(repository, file)
    return Path(cached) if isinstance(cached, str) else download(repository, file, fix=fix)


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


def list_files(repository: str, *, fix: str) -> list[str]:
    """Their paths in the repository. If the hub does not answer, those in the cache."""
    try:
        return sorted(list_repo_files(repository))
    except Exception as error:
        reason = _reason(error)
        try:
            folder = Path(snapshot_download(repository, local_files_only=True))
        except (OSError, ValueError):
            raise HubError(f"{repository} could not be read ({reason}). {fix}", reason) from error
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def commit_of(downloaded: Path, file: str) -> str:
    """The revision that `file` came from, so that the files beside it can match."""
    return downloaded.parents[file.count("/")].name
