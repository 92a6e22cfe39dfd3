"""Files from the Hugging Face hub, kept in its own cache."""

from pathlib import Path

from huggingface_hub import hf_hub_download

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


def commit_of(downloaded: Path, file: str) -> str:
    """The revision that `file` came from, so that the files beside it can match."""
    return downloaded.parents[file.count("/")].name
