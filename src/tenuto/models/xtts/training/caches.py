"""What frozen networks make of each clip, kept under `TENUTO_CACHE` until those change."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tenuto.caching import digest
from tenuto.data.corpus import Clip
from tenuto.errors import DiskError
from tenuto.files import cache_folder, replacing
from tenuto.models.xtts.networks.dvae import Dvae
from tenuto.models.xtts.networks.model import Xtts
from tenuto.models.xtts.spec import INPUT_RATE

logger = logging.getLogger(__name__)

# Raise this when a change makes old entries wrong.
_CACHE_VERSION = 1


class NotCachedError(Exception):
    """Only the training thread may run a network, so a loader's thread gives the clip back."""


def _key(clip: Clip) -> str:
    return digest(clip.audio.path.name, clip.tokens.tolist())


class ClipCache:
    """One array for each clip, made by `compute` with the weights of `makers`.

    A clip is computed alone and in fp32, so it is the same whichever batch first needed it.
    """

    def __init__(
        self, home: Path, makers: Sequence[nn.Module], compute: Callable[[Clip], Tensor]
    ) -> None:
        self._home, self._makers, self._compute = home, makers, compute
        self._folder = home
        self._seen: list[tuple[int, int]] = []

    def follow_weights(self) -> None:
        """Turn to the entries of the makers' present weights, and drop those of any others."""
        tensors = [tensor for maker in self._makers for tensor in maker.state_dict().values()]
        # Reading all the weights takes seconds, and torch counts each change to them.
        now = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if now == self._seen:
            return
        summary = hashlib.sha256()
        for tensor in tensors:
            summary.update(tensor.cpu().contiguous().numpy())
        self._folder, self._seen = self._home / summary.hexdigest()[:32], now
        for other in self._home.iterdir():
            if other != self._folder:
                # Another rank may be removing it too.
                shutil.rmtree(other, ignore_errors=True)

    def get(self, clip: Clip, may_compute: bool) -> NDArray[Any]:
        path = self._folder / f"{_key(clip)}.npy"
        try:
            stored: NDArray[Any] = np.load(path)
            return stored
        except (FileNotFoundError, EOFError, ValueError) as error:
            if not may_compute:
                raise NotCachedError from error
            if not isinstance(error, FileNotFoundError):
                logger.warning("%s is damaged, and is made again.", path)
        with torch.no_grad():
            value = self._compute(clip).cpu().contiguous().numpy()
        try:
            # A run with other weights may drop the folder meanwhile, and then the entry is lost.
            with suppress(FileNotFoundError, FileExistsError):
                self._folder.mkdir(parents=True, exist_ok=True)
                with replacing(path) as scratch:
                    np.save(scratch, value)
        except OSError as error:
            raise DiskError(
                f"{path} could not be written ({error}). Free some space, or set TENUTO_CACHE."
            ) from error
        return value


class Caches:
    """Of a clip: `codes` [codes], speaker `vectors` [speaker size], `latents` [codes, width]."""

    def __init__(self, model: Xtts, dvae: Dvae, clips: Sequence[Clip]) -> None:
        self._model, self._dvae = model, dvae
        facts = (model.spec.architecture.heads, model.spec.sampling.model_dump())
        data = digest(_CACHE_VERSION, facts, sorted(map(_key, clips)))

        def home(kind: str) -> Path:
            return cache_folder(f"xtts/{data}/{kind}")

        self.codes = ClipCache(home("codes"), [dvae], lambda clip: dvae.codes(self._heard(clip)))
        self.vectors = ClipCache(home("speakers"), [model.speaker_encoder], self._vector)
        self.latents = ClipCache(home("latents"), [dvae, model.gpt], self._latents)

    def _heard(self, clip: Clip) -> Tensor:
        return torch.from_numpy(clip.audio.read()).to(self._model.device)

    def _vector(self, clip: Clip) -> Tensor:
        vector: Tensor = self._model.speaker_encoder(self._heard(clip)[None], INPUT_RATE)[0]
        return vector

    def _latents(self, clip: Clip) -> Tensor:
        """As in speech: the prompt is not padded, and the text's stop token is seen."""
        model, device = self._model, self._model.device
        prompt = model.prompt_from(self._heard(clip), model.spec.sampling)
        tokens = torch.from_numpy(clip.tokens).long().to(device)[None]
        codes = torch.from_numpy(self.codes.get(clip, True)).to(device)[None]
        counts = torch.tensor([len(clip.tokens)], device=device)
        latents: Tensor = model.gpt(prompt, tokens, counts, codes[:, :-1])[1]
        return latents[0]
