import numpy as np

import tenuto
from tenuto.text.front_end import FrontEnd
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


def test_a_front_end_of_the_first_release_resumes_with_its_tokens_and_speaks_normalised():
    current = FrontEnd.default("en-us")
    first = FrontEnd.model_validate(current.model_dump(mode="json", exclude={"normalises"}))
    for stored in (first, FrontEnd.model_validate_json(first.model_dump_json())):
        assert "".join(stored.utterance("Mrs. Lee... £40")) == "mˈɪsɪz. lˈiːpˈaʊnd fˈɔːɹɾi"
        assert stored.speaking("en-us", {}) == current
