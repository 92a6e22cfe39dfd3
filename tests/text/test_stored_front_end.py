import numpy as np

import tenuto
from tenuto.text.lexicon import read_lexicon
from tests.support import QUICK


def test_the_lexicon_is_trained_on_kept_with_the_voice_and_named_at_export(
    dataset, tmp_path, caplog
):
    words, run = tmp_path / "words.txt", tmp_path / "run"
    words.write_text("hello|ᵝˈuː\n", encoding="utf-8")
    tenuto.train(dataset, run, preset="tiny", steps=1, settings=QUICK | {"data.lexicon": words})
    words.write_text("bye|hello\n")
    voice = tenuto.load_voice(run)
    # The symbol is in no table, so the voice has it only if training read the lexicon.
    np.testing.assert_array_equal(voice.say("Hello").samples, voice.say("[[ᵝˈuː]]").samples)
    extra = voice.say("bye", settings={"lexicon": words})
    np.testing.assert_array_equal(extra.samples, voice.say("[[həlˈoʊ]]").samples)

    exported = tenuto.export(run, "piper", tmp_path / "out")
    assert "cannot carry the voice's lexicon, so these are spoken by the usual rules" in caplog.text
    assert read_lexicon(tmp_path / "out/pronunciations.txt") == {"hello": "[[ᵝˈuː]]"}
    assert tenuto.load_voice(exported).model.spec.front_end.lexicon == {"hello": "[[ᵝˈuː]]"}
