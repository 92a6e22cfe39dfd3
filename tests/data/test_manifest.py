import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenuto.data.manifest import read_manifest
from tenuto.errors import InputError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manifest")
    (folder / "wavs").mkdir()
    for name in ("a.wav", "b.wav", "c.flac", "e\u0301.wav"):
        (folder / "wavs" / name).touch()
    return folder


def read(folder, content, encoding="utf-8", **options):
    (folder / "metadata.csv").write_bytes(content.encode(encoding))
    return [(e.audio.name, e.speaker, e.text) for e in read_manifest(folder, **options)]


PLAIN = [("a.wav", None, "One, two."), ("b.wav", None, "Café; three")]
SPOKEN = [("a.wav", "Ann", "One, two."), ("b.wav", "Bo", "Café; three")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a|One, two.\nb|Café; three", PLAIN),
        ("a|One, 2.|One, two.\nb|Café; 3|Café; three\n", PLAIN),
        ("a||One, two.\nb||Café; three", PLAIN),
        ("a|One, two.|\nb|Café; 3|Café; three\n", PLAIN),
        ("a.wav|One, two.\r\n\r\n wavs\\b.wav | Cafe\u0301;  three \r\n||\r\n", PLAIN),
        ("\ufeffa\tOne, two.\rb\tCafé; three", PLAIN),
        ('file_name,text\na,"One, two."\nb,Café; three', PLAIN),
        ('sep=;\n"a";"One, two."\n"b";"Café; three"', PLAIN),
        ("a.wav|Ann|One, two.\nb.wav|Bo|Café; three", SPOKEN),
        ("audio_file|text|speaker_name\na|One, two.|Ann\nb|Café; three|Bo", SPOKEN),
        ("c|Flac\né|Accent", [("c.flac", None, "Flac"), ("e\u0301.wav", None, "Accent")]),
    ],
)
def test_layouts(folder, content, expected):
    assert read(folder, content) == expected


def test_utf_16_is_read_and_a_legacy_encoding_is_refused_by_line(folder):
    assert read(folder, "a|One, two.\nb|Café; three", "utf-16") == PLAIN
    with pytest.raises(InputError, match=r"metadata\.csv:2: not UTF-8"):
        read(folder, "a|One, two.\nb|Café; three", "cp1252")


def test_a_stray_quotation_mark_is_text_and_swallows_nothing(folder):
    rows = read(folder, 'a|"Stop, he said\nb|"Yes," or "no"\nc|the end"')
    assert [text for _, _, text in rows] == ['"Stop, he said', '"Yes," or "no"', 'the end"']


def test_two_spellings_of_a_speaker_are_pointed_out(folder, caplog):
    read(folder, "a|Bo|One, two.\nb|BO.|Three, four.")
    assert "metadata.csv:2: 'BO.' and 'Bo' count as two speakers" in caplog.text


def test_pipers_token_id_column(folder):
    (folder / "metadata.csv").write_text("a.wav|Ann|Hi there|1 0 20 0 2\n")
    (entry,) = read_manifest(folder)
    assert (entry.speaker, entry.text, entry.token_ids) == ("Ann", "Hi there", (1, 0, 20, 0, 2))


def test_ambiguous_columns_name_the_setting_that_settles_them(folder):
    content = "a|One, two.|Ann\nb|Café; three|Bo"
    with pytest.raises(InputError, match=r"data\.columns"):
        read(folder, content)
    assert read(folder, content, columns=["audio", "text", "speaker"]) == SPOKEN


@pytest.mark.parametrize(
    "content", ["a|今天|jin tian\nb|很好|hen hao", "a|Hello, you.|Ann\nb|Hello, you.|Bo"]
)
def test_texts_are_not_taken_for_speakers(folder, content):
    with pytest.raises(InputError, match=r"data\.columns"):
        read(folder, content)


def test_every_bad_row_is_reported_with_its_line(folder):
    with pytest.raises(InputError) as caught:
        read(folder, f"a|Fine\nzz|Gone\nb|\n\na|one|two\nc|{'x' * 2001}\nb|Fine")
    lines = [line.split("metadata.csv:")[1] for line in str(caught.value).splitlines()]
    expected = ["2: no audio file 'zz'", "3: no text", "5: 3 columns", "6: a text of over"]
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


def test_an_empty_or_absent_manifest_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="lists no clip"):
        read(folder, "\n\n")
    with pytest.raises(InputError, match=r"no metadata\.csv"):
        read_manifest(tmp_path)


words = st.text("ab\"',;.é=", min_size=1, max_size=6).map("x{}".format)
texts = st.lists(words, min_size=1, max_size=4).map(" ".join)


@given(
    st.lists(texts, min_size=1, max_size=5),
    st.sampled_from("|\t;,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_a_csv_writer_saves_comes_back(folder, texts, separator, quoting, end, encoding):
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows(("a", text) for text in texts)
    assert [text for _, _, text in read(folder, stream.getvalue(), encoding)] == texts
