import shutil

import pytest

from tenuto.models.vits.model_cards import licence_in
from tenuto.weights.licences import Freedom
from tenuto.workflows.licensing import licence_of

LESSAC = "https://www.cstr.ed.ac.uk/projects/blizzard/2013/lessac_blizzard2013/license.html"


def card(terms, training=""):
    return f"# Model card for ida\n\n* URL: there\n* License: {terms}\n\n## Training\n\n{training}"


@pytest.mark.parametrize(
    ("terms", "training", "freedom", "words"),
    [
        ("public domain", "Trained from scratch.", "PUBLIC_DOMAIN", "public domain"),
        ("public domain", "Finetuned from Kristin (above).", "PUBLIC_DOMAIN", "public domain"),
        ("CC0", "Finetuned from U.S. English lessac voice.", "UNCLEAR", "English lessac voice"),
        ("CC-BY-SA 4.0", "", "CONDITIONS", "CC-BY-SA 4.0"),
        ("https://creativecommons.org/licenses/by-nc-sa/4.0/", "", "RESTRICTED", "by-nc-sa"),
        ("CC BY-NC 4.0", "Fine-tuned from English lessac medium.", "RESTRICTED", "CC BY-NC 4.0"),
        (LESSAC, "", "RESTRICTED", "for research only"),
        ("See URL", "", "UNCLEAR", "See URL: there"),
        ("", "", "UNCLEAR", "unknown"),
    ],
)
def test_a_model_card_is_read_with_its_ancestor(terms, training, freedom, words):
    licence = licence_in(card(terms, training), "ida", "its card")
    assert licence.freedom == Freedom[freedom]
    assert words in licence.terms


def test_a_card_counts_only_for_the_file_that_it_names(tmp_path):
    (tmp_path / "MODEL_CARD").write_text(card("CC0"))
    assert licence_of(str(tmp_path / "de_DE-ida-low.onnx")).terms == "CC0"
    other = licence_of(str(tmp_path / "de_DE-eva-low.onnx"))
    assert (other.base, other.terms) == ("de_DE-eva-low.onnx", "unknown")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("xtts:v2", "non-commercial"),
        ("styletts2:yl4579/StyleTTS2-LibriTTS", "tell listeners"),
        ("kokoro:onnx-community/Kokoro-82M-v1.0-ONNX", "Apache-2.0"),
        ("styletts2:some/voice/a.pth", "unknown"),
    ],
)
def test_the_other_models_licences(name, words):
    assert words in licence_of(name).terms


def test_a_run_that_kept_no_licence_is_traced_through_its_settings(tiny_run, tmp_path):
    for name, base in {"first": "xtts:v2", "second": tmp_path / "first"}.items():
        (tmp_path / name / "checkpoints").mkdir(parents=True)
        (tmp_path / name / "config.yaml").write_text(f"base: {base}\n")
    assert licence_of(str(tmp_path / "second")).freedom == Freedom.RESTRICTED
    shutil.rmtree(tmp_path / "first")
    assert licence_of(str(tmp_path / "second")).terms == "unknown"
    assert licence_of(str(tiny_run)).terms == "none"
