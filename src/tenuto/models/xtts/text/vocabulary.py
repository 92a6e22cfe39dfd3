"""The byte-pair vocabulary of a `vocab.json`: using one, learning one and extending one."""

import json
import re
import string
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tenuto.errors import InputError, listed

_STOP, _UNKNOWN, _SPACE, _START = _SPECIAL = ("[STOP]", "[UNK]", "[SPACE]", "[START]")
_TAG = re.compile(r"\[([a-z]{2,3}(?:-[a-z]{2})?)\]")
_BASIC_CHARACTERS = string.ascii_lowercase + "!'(),-.:;?"
# A rarer pair would get a token that training hardly ever shows.
_FEWEST_USES = 8
_PLAINER = dict.fromkeys("‘’ʼ`´", "'") | dict.fromkeys("‐‑–—", "-") | {"…": "..."}
_PLAINER |= dict.fromkeys("“”„«»\u00ad\u200b\ufeff", "")


class Vocabulary:
    def __init__(self, description: str) -> None:
        """Raises ValueError unless `description` is the JSON of an XTTS tokenizer."""
        try:
            self._tokenizer = Tokenizer.from_str(description)
        except Exception as error:  # The library raises the base class.
            raise ValueError(str(error)) from error
        # So that "[de]" in a text is read as text.
        self._tokenizer.encode_special_tokens = True
        self.description = description
        self.ids: dict[str, int] = self._tokenizer.get_vocab()
        if missing := [token for token in _SPECIAL if token not in self.ids]:
            raise ValueError(f"it lacks {listed(missing)}")
        self.start, self.stop = self.ids[_START], self.ids[_STOP]
        self.size = max(self.ids.values()) + 1

    @classmethod
    def blank(cls) -> "Vocabulary":
        """Of no language yet, and only the basic Latin letters."""
        ids = {token: index for index, token in enumerate([*_SPECIAL, *_BASIC_CHARACTERS])}
        tokenizer = Tokenizer(models.BPE(ids, [], unk_token=_UNKNOWN))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.add_special_tokens(list(_SPECIAL))
        return cls(tokenizer.to_str())

    @cached_property
    def languages(self) -> list[str]:
        tags = (_TAG.fullmatch(token) for token in sorted(self.ids, key=self.ids.__getitem__))
        return [tag[1] for tag in tags if tag]

    def fitted(self, text: str) -> str:
        """With a plainer form for each capital or typographic mark that the vocabulary lacks."""
        plain = (each if each in self.ids else _PLAINER.get(each, each.lower()) for each in text)
        return " ".join("".join(plain).split())

    def unknown(self, text: str) -> list[str]:
        return sorted({each for each in text if each != " " and each not in self.ids})

    def encode(self, text: str, language: str) -> list[int]:
        """The language's tag, then the tokens of a normalised text."""
        encoded = self._tokenizer.encode(text.split(" "), is_pretokenized=True)
        tokens, word = [self.tag(language)], 0
        for token, its_word in zip(encoded.ids, cast(list[int], encoded.word_ids), strict=True):
            tokens += [self.ids[_SPACE]] * (its_word - word) + [token]
            word = its_word
        return tokens

    def tag(self, language: str) -> int:
        if language not in self.languages:
            raise InputError(
                f"language: this voice has not learned {language}. Choose from "
                f"{listed(self.languages, 40)}, or train it on that language."
            )
        return self.ids[f"[{language}]"]

    def extended(self, texts: Sequence[str], language: str, most_merges: int) -> "Vocabulary":
        """With the language's tag, and the characters and common pairs of normalised `texts`.

        A new pair must hold a new character, so every text that could be read before keeps its
        ids. Where no language is known yet, any pair will do.
        """
        fresh = set(self.unknown("".join(texts)))
        content = json.loads(self.description)
        model, ids = content["model"], dict(self.ids)
        merges = [m.split(" ") if isinstance(m, str) else m for m in model["merges"]]
        pairs = [
            pair
            for pair in _common_pairs(texts)
            if not self.languages or fresh & set("".join(pair))
        ]
        tag, size, room = f"[{language}]", self.size, len(merges) + most_merges
        for token in [tag, *sorted(fresh)]:
            if token not in ids:
                ids[token], size = size, size + 1
        for left, right in pairs:
            if left in ids and right in ids and left + right not in ids and len(merges) < room:
                ids[left + right], size = size, size + 1
                merges.append([left, right])
        # The library renumbers an added token that is missing from the model's own table.
        model["vocab"] = dict(sorted(ids.items(), key=lambda item: item[1]))
        model["merges"] = [" ".join(pair) for pair in merges]
        if tag not in self.ids:
            content["added_tokens"].append(_special_token(tag, ids[tag]))
        return Vocabulary(json.dumps(content, ensure_ascii=False))


def _special_token(text: str, index: int) -> dict[str, Any]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": text, "special": True, **flags}


def _common_pairs(texts: Sequence[str]) -> list[list[str]]:
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.BpeTrainer(
        vocab_size=30_000, min_frequency=_FEWEST_USES, show_progress=False
    )
    learner.train_from_iterator(texts, trainer)
    pairs: list[list[str]] = json.loads(learner.to_str())["model"]["merges"]
    return pairs


def describe_characters(characters: Sequence[str]) -> str:
    return listed([f"{c!r} ({unicodedata.name(c, f'U+{ord(c):04X}')})" for c in characters])
