"""XTTS models on the Hugging Face hub."""

import logging
import re
from pathlib import Path

from tenuto.errors import InputError
from tenuto.files import read_bytes
from tenuto.models.xtts.convert import coqui_import as files
from tenuto.weights.hub import commit_of, download, download_if_present
from tenuto.weights.licences import Freedom, Licence

logger = logging.getLogger(__name__)

PUBLISHED = "coqui/XTTS-v2"


def download_model(name: str) -> Path:
    """`name` is v2 or a repository. Gives its model's file in the cache, the others beside it."""
    repository = PUBLISHED if name == "v2" else name
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise InputError(f"xtts:{name} is not a model's name. Write xtts:v2 or xtts:OWNER/NAME.")
    logger.warning(
        "The weights of XTTS v2 are under the Coqui Public Model License 1.0.0, which allows "
        "non-commercial use only. It also covers their speech, and models fine-tuned from them. "
        "Read it at huggingface.co/%s/blob/main/%s.",
        PUBLISHED,
        files.LICENCE,
    )
    fix = f"Check huggingface.co/{repository}, or give a folder that holds the model's files."
    revision = commit_of(download(repository, files.CONFIG, fix=fix), files.CONFIG)
    download(repository, files.VOCABULARY, revision=revision, fix=fix)
    for file in (files.LICENCE, files.MEL_STATS, files.SPEAKERS, files.DVAE):
        download_if_present(repository, file, revision=revision, fix=fix)
    return download(repository, files.MODEL, revision=revision, fix=fix)


def published_licence(source: str) -> Licence | None:
    """Another repository's model is taken for a fine-tune of the only published one."""
    path = Path(source)
    beside = (path if path.is_dir() else path.parent) / files.LICENCE
    says_so = path.exists() and beside.is_file() and b"Coqui Public Model" in read_bytes(beside)
    if not (says_so or source.startswith("xtts:") or source == PUBLISHED):
        return None
    return Licence(
        base=f"xtts:{PUBLISHED}",
        terms="Coqui Public Model License 1.0.0, non-commercial use only",
        freedom=Freedom.RESTRICTED,
        stated_at=f"huggingface.co/{PUBLISHED}/blob/main/{files.LICENCE}",
    )
