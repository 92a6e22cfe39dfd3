import json
import shutil

import pytest

import tenuto
from tenuto.engine.storage.checkpoint import MANIFEST
from tenuto.errors import InputError
from tests.support import TEXTS, write_dataset

pytestmark = pytest.mark.usefixtures("no_extra")

ONE = ["Good morning."]


def test_a_run_is_set_beside_the_recordings_that_it_kept(own_run, dataset):
    found = tenuto.evaluate(own_run / "checkpoints/step-6", sentences=ONE)
    from_data = tenuto.evaluate(own_run, dataset, sentences=ONE)
    assert (found.recordings_used, found.sentences) == (6, 1)
    assert found.recordings.pitch_hz == pytest.approx(from_data.recordings.pitch_hz, rel=1e-3)
    assert 150 <= found.recordings.pitch_hz <= 166
    assert found.voice == from_data.voice
    assert found.missing.keys() == {"wer", "cer", "naturalness"}
    assert "Likeness is by cepstral statistics." in found.lines()
    assert "pip install" in "".join(found.lines())
    assert json.loads(json.dumps(found.as_json(), allow_nan=False))["shortfall"] > 0.5


def test_a_run_keeps_the_result_for_its_report_and_its_export(own_run, tmp_path, caplog):
    page = own_run / "report.html"
    tenuto.evaluate(own_run, sentences=ONE, language="de")
    assert "has not been judged" in tenuto.report(own_run).read_text()

    found = tenuto.evaluate(own_run, sentences=ONE)
    assert "has not been judged" not in page.read_text()
    assert f"The voice {'; '.join(found.flaws)}." in page.read_text()
    assert f"<td>{found.voice.shown('likeness')}</td>" in page.read_text()
    tenuto.export(own_run, "piper", tmp_path / "voices")
    assert caplog.messages[-1].startswith(f"The voice {found.flaws[0]}")

    # As after a rollback, when other weights have the same step.
    with (own_run / "checkpoints/step-6" / MANIFEST).open("a") as manifest:
        manifest.write("\n")
    assert "has not been judged" in tenuto.report(own_run).read_text()


def test_a_run_that_cannot_keep_the_result_is_still_evaluated(own_run, caplog):
    (own_run / "evaluations").touch()
    assert tenuto.evaluate(own_run, sentences=ONE).sentences == 1
    assert "report lacks this result" in caplog.text


def test_only_the_chosen_speakers_recordings_count(two_speaker_run, tmp_path):
    two_speaker_run = shutil.copytree(two_speaker_run, tmp_path / "run")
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
        ({"settings": {"speaker_model": "gone"}, "sentences": ONE}, "gone: no such file"),
    ],
)
def test_wrong_input_is_explained(tiny_export, arguments, message):
    with pytest.raises(InputError, match=message):
        tenuto.evaluate(tiny_export, **arguments)
