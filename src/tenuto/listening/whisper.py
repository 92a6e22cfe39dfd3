"""What Whisper hears in a clip."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tenuto.audio.files import Samples
from tenuto.engine.runtime.hardware import choose_device, choose_precision
from tenuto.errors import InputError, install_command
from tenuto.listening import SAMPLE_RATE
from tenuto.listening.whisper_passes import SAMPLES_A_FRAME, Decoder, Encoded, encode
from tenuto.nn.attention import unplanned_attention
from tenuto.nn.cpu.integers import has_quick_integers, use_integers
from tenuto.text.languages import without_region

logger = logging.getLogger(__name__)

_WINDOW = 30 * SAMPLE_RATE
_SIZES = re.compile(r"(tiny|base|small|medium)(\.en)?|large(-v[23])?(-turbo)?")
# The larger one needs 2 GB of a GPU. On a CPU it would take several times the audio's length.
_DEFAULTS = {"cuda": "large-v3-turbo", "mps": "small", "cpu": "small"}
# Without its padding, a clip takes less than half the memory.
_BATCH, _QUICK_BATCH = 8, 16
# espeak-ng's codes, where Whisper has others.
_CODES = {"cmn": "zh", "hak": "zh", "jv": "jw", "nb": "no"}
# Past this, Whisper is repeating itself. Scripts that it spells in bytes need the most.
_MOST_TOKENS_A_SECOND = 25
_LEXICAL = re.compile(r"[\w\ufffd]")


@dataclass(frozen=True)
class Heard:
    """`confidence` is the geometric mean of the tokens' probabilities.

    `other_language` is set where the clip is most unlikely to be in the language asked for.
    `has_number` says that Whisper would have written digits, and had to spell them out.
    """

    text: str
    confidence: float
    least_sure_word: str
    least_confidence: float
    other_language: str | None
    has_number: bool = False


def is_installed() -> bool:
    return find_spec("transformers") is not None


class Whisper:
    """`name` is a size, a hub name or a folder. The weights load at the first use.

    With `spell_numbers` no digit is written, so that a year comes out as it was said.
    A `quick` one skips most of the padding, and multiplies in int8 on a CPU that is good at it.
    """

    def __init__(
        self,
        language: str,
        name: str | None = None,
        device: str = "auto",
        *,
        spell_numbers: bool = False,
        quick: bool = False,
    ) -> None:
        if not is_installed():
            raise InputError(
                f"Whisper needs the transformers package. Run: {install_command('speech-models')}"
            )
        self.device = choose_device(device)
        name = name or _DEFAULTS[self.device.type]
        self.name = f"openai/whisper-{name}" if _SIZES.fullmatch(name) else name
        self.batch_size = _QUICK_BATCH if quick else _BATCH
        family = without_region(language)
        self.language = _CODES.get(family, family)
        self._spell_numbers, self._is_quick = spell_numbers, quick
        is_fp32 = choose_precision("auto", self.device) == "fp32"
        self._dtype = torch.float32 if is_fp32 else torch.float16

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import transformers

        logger.info("Loading %s on %s", self.name, self.device)
        transformers.logging.disable_progress_bar()
        source = str(Path(self.name).expanduser()) if self.name.startswith("~") else self.name
        try:
            processor = transformers.WhisperProcessor.from_pretrained(
                source, clean_up_tokenization_spaces=False
            )
            model, loading = transformers.WhisperForConditionalGeneration.from_pretrained(
                source, dtype=self._dtype, output_loading_info=True
            )
        except Exception as error:  # The hub's client and transformers share no base class.
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise InputError(
                f"whisper: {self.name} could not be loaded ({reason}). Give a size such as small, "
                "a hub name or a folder."
            ) from error
        if loading["missing_keys"] or not hasattr(
            model.generation_config, "no_timestamps_token_id"
        ):
            raise InputError(f"whisper: {self.name} is not a whole Whisper model. Give another.")
        known = getattr(model.generation_config, "lang_to_id", None) or ["<|en|>"]
        if f"<|{self.language}|>" not in known:
            raise InputError(
                f"language: {self.name} does not know {self.language!r}. Give another model."
            )
        if self._is_quick and self.device.type == "cpu" and has_quick_integers():
            use_integers(model)
        return processor, model.to(self.device).eval()

    @property
    def identity(self) -> tuple[object, ...]:
        """Whispers with the same one write the same."""
        return self.name, self.language, self._spell_numbers, self._is_quick

    @property
    def network(self) -> nn.Module:
        """It listens wherever this has been moved to."""
        network: nn.Module = self._loaded[1]
        return network

    def load(self) -> None:
        """Load now, so that a wrong name or language is refused before other work."""
        _ = self._loaded

    def transcribe(self, clips: Sequence[Samples]) -> list[Heard]:
        """Each clip is [samples] at `SAMPLE_RATE`. One over 30 s is heard in equal parts."""
        parts = [np.array_split(clip, max(-(-len(clip) // _WINDOW), 1)) for clip in clips]
        flat = [part for each in parts for part in each]
        # A batch takes as long as its longest text.
        order = sorted(range(len(flat)), key=lambda at: len(flat[at]))
        by_place: dict[int, Heard] = {}
        for start in range(0, len(flat), self.batch_size):
            batch = order[start : start + self.batch_size]
            texts = self._decode([flat[at] for at in batch], self._spell_numbers)
            by_place.update(zip(batch, texts, strict=True))
        heard = (by_place[at] for at in range(len(flat)))
        return [_joined([next(heard) for _ in each]) for each in parts]

    def words_of(self, text: str) -> list[str]:
        """Without case and punctuation; in English, with one spelling of numbers and words."""
        tokenizer = self._loaded[0].tokenizer
        plain = tokenizer.normalize if self.language == "en" else tokenizer.basic_normalize
        # The normaliser would drop whatever stands in brackets.
        return str(plain(re.sub(r"[][()]", " ", text))).split()

    @torch.inference_mode()
    @unplanned_attention()
    def log_likelihoods(self, clip: Samples, texts: Sequence[str]) -> list[float]:
        """Of each text, as the whole of what is said in `clip`, [samples] of up to 30 s."""
        processor, model = self._loaded
        tokenizer, encoded, found = processor.tokenizer, self._encoded(clip), []
        for text in texts:
            words = tokenizer.encode(f" {text}", add_special_tokens=False)
            whole = [*self._prompt, *words, tokenizer.eos_token_id]
            tokens = torch.tensor(whole[: model.config.max_target_positions], device=model.device)
            logits = Decoder(model, [encoded]).logits_after(tokens[None, :-1])[0]
            scores = logits.log_softmax(-1).gather(1, tokens[1:, None])
            found.append(float(scores[len(self._prompt) - 1 :].sum()))
        return found

    @cached_property
    def _prompt(self) -> list[int]:
        config = self._loaded[1].generation_config
        task = []
        if languages := getattr(config, "lang_to_id", None):
            task = [languages[f"<|{self.language}|>"], config.task_to_id["transcribe"]]
        return [config.decoder_start_token_id, *task, config.no_timestamps_token_id]

    @cached_property
    def _banned(self) -> list[int]:
        """Tokens that are no words: timestamps, marks of tasks, and Whisper's own list."""
        processor, model = self._loaded
        end = processor.tokenizer.eos_token_id
        return [
            *(model.generation_config.suppress_tokens or ()),
            *range(end + 1, model.config.vocab_size),
        ]

    @cached_property
    def _kinds_of_token(self) -> tuple[Tensor, Tensor]:
        """Two masks [vocabulary]: tokens with a digit, and those that can be part of a word."""
        processor, model = self._loaded
        tokenizer = processor.tokenizer
        pieces = tokenizer.batch_decode([[token] for token in range(tokenizer.eos_token_id)])
        pieces += [""] * (model.config.vocab_size - len(pieces))
        digits = torch.tensor([bool(re.search("[0-9$%]", piece)) for piece in pieces])
        words = torch.tensor([bool(_LEXICAL.search(piece)) for piece in pieces]) & ~digits
        return digits.to(self.device), words.to(self.device)

    def _spelling_out(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """[clips, vocabulary] without digits, and for each clip whether it wanted one.

        There a word must come. Left to choose, Whisper may end the text and so drop the number.
        """
        digits, words = self._kinds_of_token
        wants_digit = digits[logits.argmax(-1)]
        return logits.masked_fill(digits | (wants_digit[:, None] & ~words), -torch.inf), wants_digit

    def _encoded(self, clip: Samples) -> Encoded:
        processor, model = self._loaded
        features = processor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        spoken = (len(clip) if self._is_quick else _WINDOW) // SAMPLES_A_FRAME
        return encode(model.get_encoder(), features[0].to(model.device, self._dtype), spoken)

    @torch.inference_mode()
    @unplanned_attention()
    def _decode(self, clips: Sequence[Samples], spell_numbers: bool) -> list[Heard]:
        """Greedy decoding, which gives the same text every time."""
        processor, model = self._loaded
        device = model.device
        config, end = model.generation_config, processor.tokenizer.eos_token_id
        decoder = Decoder(model, [self._encoded(clip) for clip in clips])
        languages = getattr(config, "lang_to_id", None) or {}
        tokens = torch.tensor([self._prompt] * len(clips), device=device)
        banned = torch.tensor(self._banned, device=device)
        spelled = torch.zeros(len(clips), dtype=torch.bool, device=device)
        room = model.config.max_target_positions - len(self._prompt)
        steps = min(10 + _MOST_TOKENS_A_SECOND * max(map(len, clips)) // SAMPLE_RATE, room)
        chosen = torch.full((len(clips), steps), end, device=device)
        scores = torch.zeros(len(clips), steps, device=device)
        rows, ended = torch.arange(len(clips), device=device), torch.zeros_like(spelled)
        others: list[str | None] = [None] * len(clips)
        for step in range(steps):
            logits = decoder.logits_after(tokens)
            if step == 0 and languages:
                others = self._other_languages(logits[:, 0], languages)
            logits = logits[:, -1].index_fill(1, banned, -torch.inf)
            if spell_numbers:
                logits, wants_digit = self._spelling_out(logits)
                spelled[rows] |= wants_digit & ~ended
            scores[rows, step], token = logits.log_softmax(-1).max(-1)
            chosen[rows, step] = token = token.masked_fill(ended, end)
            ended = token == end
            if not len(going := (~ended).nonzero()[:, 0]):
                break
            # Dropping clips costs about as much as a step, so it waits until a third have ended.
            if 3 * len(going) <= 2 * len(rows):
                decoder.keep(going)
                rows, token, ended = rows[going], token[going], ended[going]
            tokens = token[:, None]
        heard = list(map(self._heard, chosen.tolist(), scores.tolist(), others))
        # Kept from its digits, Whisper may go round in a loop: "of the year of the year of ...".
        for at in (spelled & (chosen[:, -1] != end)).nonzero()[:, 0].tolist():
            (heard[at],) = self._decode([clips[at]], spell_numbers=False)
        return [
            replace(each, has_number=has_number)
            for each, has_number in zip(heard, spelled.tolist(), strict=True)
        ]

    def _other_languages(self, logits: Tensor, languages: dict[str, int]) -> list[str | None]:
        """`logits` are [clips, vocabulary], at the place of the language's token."""
        codes = [name.strip("<|>") for name in languages]
        odds = logits[:, list(languages.values())].softmax(-1).cpu()
        asked = codes.index(self.language)
        return [codes[int(row.argmax())] if row[asked] < 0.02 else None for row in odds]

    def _heard(self, tokens: list[int], scores: list[float], other_language: str | None) -> Heard:
        tokenizer = self._loaded[0].tokenizer
        length = [*tokens, tokenizer.eos_token_id].index(tokenizer.eos_token_id)
        pieces = [tokenizer.decode([token]) for token in tokens[:length]]
        # Doubt between a comma and a full stop says nothing about the words.
        lexical = [at for at, piece in enumerate(pieces) if _LEXICAL.search(piece)]
        if not lexical:
            return Heard("", 0.0, "", 0.0, other_language)
        worst = min(lexical, key=scores.__getitem__)
        starts = [at for at, piece in enumerate(pieces) if piece.startswith(" ")]
        first = max((at for at in starts if at <= worst), default=0)
        last = min((at for at in starts if at > worst), default=length)
        return Heard(
            " ".join(tokenizer.decode(tokens[:length]).split()),
            float(np.exp(np.mean([scores[at] for at in lexical]))),
            tokenizer.decode(tokens[first:last]).strip(' .,;:!?"'),
            float(np.exp(scores[worst])),
            other_language,
        )


def other_language(clips: Sequence[Heard]) -> str | None:
    """The one that most of them seem to be in, if that is not the one asked for."""
    other, count = Counter(clip.other_language for clip in clips).most_common(1)[0]
    return other if count * 2 > len(clips) else None


def _joined(parts: Sequence[Heard]) -> Heard:
    worst = min(parts, key=lambda part: part.least_confidence)
    text = " ".join(part.text for part in parts).strip()
    confidence = min(part.confidence for part in parts)
    has_number = any(part.has_number for part in parts)
    return replace(worst, text=text, confidence=confidence, has_number=has_number)
