import json

import pytest

import tenuto
from tenuto.errors import InputError
from tests.support import TEXTS, write_dataset

pytestmark = pytest.mark.usefixtures("no_extra")

ONE = ["Good morning."]


def test_a_run_is_set_beside_the_recordings_that_it_kept(tiny_run, dataset):
    found = tenuto.evaluate(tiny_run / "checkpoints/step-6", sentences=ONE)
    from_data = tenuto.evaluate(tiny_run, dataset, sentences=ONE)
    assert (found.recordings_used, found.sentences) == (6, 1)
    assert found.recordings.pitch_hz == pytest.approx(from_data.recordings.pitch_hz, rel=1e-3)
    assert 150 <= found.recordings.pitch_hz <= 166
    assert found.voice == from_data.voice
    assert found.missing.keys() == {"wer", "cer", "likeness", "naturalness"}
    assert "pip install" in "".join(found.lines())
    assert json.loads(json.dumps(found.as_json(), allow_nan=False))["shortfall"] > 0.5


def test_only_the_chosen_speakers_recordings_count(two_speaker_run, tmp_path):
    data = write_dataset(tmp_path, TEXTS[:5], ["Ana", "Zoë B"])
    assert tenuto.evaluate(two_speaker_run, data, sentences=ONE).recordings_used == 3
    second = tenuto.evaluate(two_speaker_run, data, speaker="Zoë B", sentences=ONE)
    # Her two clips are at 135 and 165 Hz, and the second is longer.
    assert second.recordings.pitch_hz == pytest.approx(165, rel=0.01)
    with pytest.raises(InputError, match=r"has no 'Cy'\. Choose from: Ana, Zoë B"):
        tenuto.evaluate(two_speaker_run, data, speaker="Cy")


def test_another_language_is_judged_on_the_recordings_texts(tiny_run, tiny_export):
    assert tenuto.evaluate(tiny_run, language="de").sentences == 6
    with pytest.raises(InputError, match="Give --sentences or --data"):
        tenuto.evaluate(tiny_export, language="de")


def test_a_sentence_that_cannot_be_spoken_is_named(tiny_export, caplog):
    assert tenuto.evaluate(tiny_export, sentences=["...", *ONE]).sentences == 1
    assert "Not judged on '...'" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sentences": [""]}, "has 0 sentences"),
        ({"sentences": ["Hi.", "a" * 401]}, "sentences:2: over 400"),
        ({"speaker": "Cy"}, "no 'Cy'"),
        ({"settings": {"data.encoding": "cp1252"}}, "Add --data"),
        ({"settings": {"whisper": "small"}, "sentences": ONE}, "needs the transformers package"),
    ],
)
def test_wrong_input_is_explained(tiny_export, arguments, message):
    with pytest.raises(InputError, match=message):
        tenuto.evaluate(tiny_export, **arguments)
