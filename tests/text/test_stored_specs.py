"""A spec of the first release has no `normalises`, and its run must resume with the same tokens."""

from pathlib import Path

from tenuto.data.manifest import Entry
from tenuto.models.styletts2.spec import VoiceSpec
from tenuto.models.styletts2.training.rules import transcribe_all
from tenuto.models.xtts.text.vocabulary import Vocabulary
from tenuto.models.xtts.training.rules import XttsRules
from tenuto.models.xtts.training.settings import XttsSettings


def test_styletts2_reads_clips_as_its_run_began():
    assert transcribe_all(["£40"], VoiceSpec()) == ["pˈaʊnd fˈɔːɹɾi"]
    assert transcribe_all(["£40"], VoiceSpec(normalises=True)) == ["fˈɔːɹɾi pˈaʊndz"]


def test_xtts_reads_clips_as_its_run_began():
    entry = Entry("a", Path("a.wav"), "1900", None, None, "metadata.csv:1")
    vocabulary = Vocabulary.blank().extended([], "en", 0)
    for normalises, words in ((False, "one thousand, nine hundred"), (True, "nineteen hundred")):
        rules = XttsRules(XttsSettings(), vocabulary, {}, False, normalises)
        assert next(rules.tokenise([entry])).ids == vocabulary.encode(words, "en")
