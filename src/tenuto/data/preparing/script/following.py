"""From a recording and its script to the clips that are kept, and the reasons for the others."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from pathlib import Path

from tenuto.audio.decoding import AudioError
from tenuto.audio.files import Samples
from tenuto.data.hearing import hear
from tenuto.data.preparing.clips import Draft
from tenuto.data.preparing.cuts import Span
from tenuto.data.preparing.metadata import as_cell
from tenuto.data.preparing.script.matching import Matcher
from tenuto.data.preparing.script.misreading import differences
from tenuto.data.preparing.script.reading import Break, Script
from tenuto.data.preparing.script.takes import Take, plan_takes
from tenuto.listening.whisper import Heard, Whisper, other_language
from tenuto.terminal import with_progress

Excerpts = Callable[[Sequence[Span]], Iterator[Samples]]

# In characters. Any script may have a "Chapter one" or a "Thank you".
_MATCHES_BY_CHANCE = 30


class Follower:
    """`mind` is given what is heard until one recording has been followed, and may refuse it."""

    def __init__(
        self, script: Script, whisper: Whisper, mind: Callable[[Sequence[Heard]], None]
    ) -> None:
        self.script, self._whisper, self._matcher = script, whisper, Matcher(script)
        self._mind, self._has_followed = mind, False

    def drafts(
        self,
        source: Path,
        phrases: Sequence[Span],
        turns: Collection[int],
        excerpts: Excerpts,
        max_seconds: float,
    ) -> list[Draft]:
        """`excerpts` reads spans of `source`, in order, as [samples] at 16 kHz.

        `turns` are the phrases with which another voice begins.
        """
        # Each phrase by itself, since in a longer piece Whisper tidies false starts away.
        hearings = hear(excerpts(phrases), self._whisper)
        heard = list(with_progress(hearings, len(phrases), "Listening"))
        # Among many short takes, some would sound like another language by chance.
        if not self._has_followed:
            self._mind(heard)
        texts = [each.text for each in heard]
        matches = self._matcher.match(texts)
        takes = plan_takes(phrases, texts, matches, self.script, max_seconds, turns)
        drafts = [Draft(take.span, as_cell(take.heard), aside=self._flaw(take)) for take in takes]
        sound = [at for at, draft in enumerate(drafts) if not draft.aside]
        clips, copies = tee(excerpts([takes[at].span for at in sound]))
        hearings = with_progress(hear(copies, self._whisper), len(sound), "Comparing")
        for at, whole, clip in zip(sound, hearings, clips, strict=True):
            drafts[at] = self._compared(takes[at], whole, clip)
        found = sum(len(text) for text, match in zip(texts, matches, strict=True) if match)
        longest = max((len(each.text or "") for each in drafts if not each.aside), default=0)
        said = len("".join(texts))
        if longest <= min(_MATCHES_BY_CHANCE, said / 10) and 2 * found <= said:
            language = other_language(heard)
            fix = f"It sounds like --language {language}" if language else "Check both files"
            raise AudioError(
                f"{source} does not follow {self.script.path}. Whisper hears "
                f"{' '.join(texts[:20])[:100]!r}. {fix}, or leave out --script."
            )
        self._has_followed = True
        return self._with_the_last_takes(drafts)

    def _flaw(self, take: Take) -> str | None:
        if not take.words:
            return "it is not in the script"
        line = self.script.words[take.words[0]].line
        return f"it is a broken-off take of line {line}" if take.is_broken else None

    def _compared(self, take: Take, heard: Heard, clip: Samples) -> Draft:
        assert take.words
        text = self.script.text(*take.words)
        found = list(differences(text, heard, clip, self.script, self._whisper))
        if misread := [str(each) for each in found if each.is_misread]:
            line = self.script.words[take.words[0]].line
            reason = f"it differs from line {line}: {'; '.join(misread)}"
            return Draft(take.span, as_cell(heard.text), aside=reason)
        return Draft(take.span, as_cell(text, quotes=True), take.words, tuple(map(str, found)))

    def _with_the_last_takes(self, drafts: list[Draft]) -> list[Draft]:
        """Of good takes of the same words the last stays, unless it gave up in mid-sentence."""

        def rank(at: int) -> tuple[bool, int]:
            end = (drafts[at].words or (0, 0))[1]
            following = drafts[at + 1].words if at + 1 < len(drafts) else None
            goes_on = following is not None and following[0] == end
            return goes_on or self.script.break_at(end) >= Break.SENTENCE, at

        taken: set[int] = set()
        for at in sorted(range(len(drafts)), key=rank, reverse=True):
            if (words := drafts[at].words) and not taken.isdisjoint(range(*words)):
                reason = f"line {self.script.words[words[0]].line} has a later or fuller take"
                drafts[at] = replace(drafts[at], words=None, doubts=(), aside=reason)
            elif words:
                taken.update(range(*words))
        return drafts
