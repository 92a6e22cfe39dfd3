import csv
import io
import json
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenuto.data.manifest import read_listing
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    names = ("a.wav", "b.wav", "c.flac", "e\u0301.wav", "007.wav", "My take.M4A", "._a.wav")
    return touch(tmp_path_factory.mktemp("manifest"), *(f"wavs/{name}" for name in names))


def listing(folder, content, saved_as="utf-8", language="en", **options):
    (folder / "metadata.csv").write_bytes(content.encode(saved_as))
    return read_listing(folder, DataSettings(**options), language)


def rows(found):
    assert [str(problem) for problem, _ in found.unread] == []
    return [(e.audio.name, e.speaker, e.text) for e in found.entries]


def read(*arguments, **options):
    return rows(listing(*arguments, **options))


def texts_of(*arguments, **options):
    return [text for _, _, text in read(*arguments, **options)]


PLAIN = [("a.wav", None, "One, two."), ("b.wav", None, "Café; three")]
SPOKEN = [("a.wav", "Ann", "One, two."), ("b.wav", "Bo", "Café; three")]


@pytest.mark.parametrize(
    "content",
    [
        "a|One, two.\nb|Café; three",
        "a|One, 2.|One, two.\nb|Café; 3|Café; three\n",
        "a||One, two.\nb||Café; three",
        "a|One, two.|\nb|Café; 3|Café; three\n",
        "a.wav|One,\xa0two.\r\n\r\n wavs\\b.wav | Cafe\u0301;  th\xadree \r\n||\r\n",
        "\ufeffa\tOne, two.\r\ufeffb\tCafé; three\x1a",
        'a\t"One, two."\nb\t"Café; three"',
        'a\t"One, two."\nb\tCafé; three',
        'file_name,text\na,"One, two."\nb,Café; three',
        "file,text\na,One, two.\nb,Café; three",
        "a,One, two.\nb,Café; three",
        "a;One, two.\nb;Café; three",
        "a.wav One, two.\nb.wav   Café; three",
        "a.wav: One, two.\nC:\\voice\\b : Café; three",
        "a - One, two.\nb – Café; three",
        "a=One, two.\nb｜Café; three",
        '( a "One, two." )\n( b "Café; three" )',
        "a\tOne, two.\nb\t\t\tCafé; three",
        "a|One, two.\u2028b|Café; three",
        "```csv\n| file | text |\n|---|:--|\n| a | One, two. |\n| b | Café; three |\n```",
        "a|One, two.\n# wavs/c.flac|Put aside\n#c|This too\nb|Café; three",
        "a|One, two.|One, 2.\nb|Café; three|Café; 3",
        'file;text;seconds\na;One, two.;1,7\nb;"Café; three";2,7',
        'sep=;\n"a";"One, two."\n"b";"Café; three"',
        'a,"One,\ntwo."\nb,"Café;\n\nthree"',
        "My voice, take 2\n\n# by Ann\nFile Name;Transcript\na;One, two.\nb;Café; three",
        "My voice||\na|One, two.\nb|Café; three",
        "id|text\na|One, two.\nid|text\nb|Café; three",
        "Text\tNotes\tFile\nOne, two.\tgood\ta\nCafé; three\t\tb",
        "One, two.|a.wav\nCafé; three|b.wav",
        "|a|One, two.\n|b|Café; three",
        "1|a|One, two.|1.50\n2|b|Café; three|2.25",
        ',id,path,text\n0,x,a.wav,"One, two."\n1,y,b.wav,Café; three',
        "id|normalized_text|text\na|One, two.|1, 2.\nb|Café; three|Café; 3",
        '"a|One, two."\nb|Café; three',
        "a|One, two.,\nb|Café; three,,",
        '{"audio_filepath": "wavs/a.wav", "duration": 1.5, "text": "One, two."}\n\n'
        '{"text": "Caf\\u00e9; three", "audio_filepath": "b.wav"}',
        json.dumps([{"audio": {"path": name}, "sentence": t} for name, _, t in PLAIN], indent=2),
    ],
)
def test_every_way_of_saving_gives_the_same_clips(folder, content):
    assert read(folder, content) == PLAIN


@pytest.mark.parametrize(
    "content",
    [
        "a.wav|Ann|One, two.\nb.wav|Bo|Café; three",
        "audio_file|text|speaker_name\na|One, two.|Ann\nb|Café; three|Bo",
        "a.wav|Ann|EN|One, two.\nb.wav|Bo|EN|Café; three",
        'file, text, speaker\na.wav, "One, two.", Ann\nb.wav, Café; three, Bo',
        'file,text,speaker\na.wav,"One, two.", Ann \nb.wav,Café; three,Bo',
        'a.wav, Ann, "One, two."\nb.wav, Bo, "Café; three"',
        "a|Ann|One, 2.|One, two.\nb|Bo|Café; 3|Café; three",
        "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\n"
        "Ann\ta.mp3\t9f\tOne, two.\t2\t\nBo\tb.mp3\t3c\tCafé; three\t3\tteens",
        "\n".join(json.dumps({"file": n, "speaker_id": s, "text": t}) for n, s, t in SPOKEN),
    ],
)
def test_layouts_with_speakers(folder, content):
    assert read(folder, content) == SPOKEN


@pytest.mark.parametrize("mark", ",;")
def test_quoted_cells_with_a_space_after_each_separator(folder, mark):
    content = 'a.wav, "Yes, sir", Ann\nb.wav, "No, not yet", Ann\nc.flac, So it goes, Ann'
    assert read(folder, content.replace(",", mark)) == [
        ("a.wav", "Ann", f"Yes{mark} sir"),
        ("b.wav", "Ann", f"No{mark} not yet"),
        ("c.flac", "Ann", "So it goes"),
    ]


@pytest.mark.parametrize("name", ["x.list", "voice.LST", "txt.done.data", "clips.csv"])
def test_the_one_file_that_names_clips_is_the_manifest(tmp_path, name):
    (touch(tmp_path, "wavs/a1.wav") / name).write_text("a1.wav|Hi")
    assert rows(read_listing(tmp_path, DataSettings())) == [("a1.wav", None, "Hi")]
    (tmp_path / "words.txt").write_text("SQL|sequel")
    assert rows(read_listing(tmp_path, DataSettings())) == [("a1.wav", None, "Hi")]
    (tmp_path / "words.txt").write_text("a1|Ho")
    with pytest.raises(InputError, match="Give the path of the manifest itself"):
        read_listing(tmp_path, DataSettings())


def test_a_stray_space_before_a_known_speaker(folder):
    assert read(folder, "file,text,speaker\na,Yes, Ann\nb,No,Ann")[0] == ("a.wav", "Ann", "Yes")
    ((problem, _),) = listing(folder, "file,text,speaker\na,Yes, sir\nb,No,Ann").unread
    assert "may go on" in problem.message


def test_the_log_says_what_each_column_was_taken_for(folder, caplog):
    with caplog.at_level(logging.INFO):
        read(folder, "Title\nwav|mood|sentence\na|glad|Hi")
    assert "metadata.csv:1: taken for a title" in caplog.text
    assert "read as audio ('wav')|unused ('mood')|text ('sentence')" in caplog.text


@pytest.mark.parametrize(
    ("written", "file"),
    [
        ("A.WAV", "a.wav"),
        ("./wavs/a", "a.wav"),
        ("C:\\Users\\Ann\\voice\\Wavs\\a.wav", "a.wav"),
        ("\\\\nas\\voice\\a.wav", "a.wav"),
        ("/Users/ann/voice/wavs/My\\ take.m4a", "My take.M4A"),
        ("file:///C:/voice/My%20take.M4A", "My take.M4A"),
        ("'/Volumes/T7/My take.M4A'", "My take.M4A"),
        ("c.wav", "c.flac"),
        ("é", "e\u0301.wav"),
        ("7", "007.wav"),
        ("7.0", "007.wav"),
    ],
)
def test_paths_as_windows_and_macos_write_them(folder, written, file):
    assert read(folder, f"{written}|Hi") == [(file, None, "Hi")]


def test_a_missing_file_is_not_exchanged_for_a_namesake(tmp_path):
    touch(tmp_path, "wavs/1.wav", "wavs/ann/2.wav", "rejected/3.wav")
    found = listing(tmp_path, "1|Here\nann/1.wav|Gone\n3|Put aside")
    assert [(problem.line, problem.kind) for problem, _ in found.unread] == [
        (2, "missing"),
        (3, "missing"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        "id|file|text\n1|2.wav|Hi there\n2|1.wav|Go on now",
        "id|file|text\n1|2|Hi there\n2|1|Go on now",
        "1|2.wav|Hi there\n2|1.wav|Go on now",
        "2. Hi there\n1) Go on now",
    ],
)
def test_a_counter_is_not_taken_for_numbered_files(tmp_path, content):
    expected = [("2.wav", None, "Hi there"), ("1.wav", None, "Go on now")]
    assert read(touch(tmp_path, "1.wav", "2.wav"), content) == expected
    with pytest.raises(InputError, match=r"data\.columns"):
        read(tmp_path, "1|2|Hi there\n2|1|Go on now")


def test_names_without_their_speakers_folder(tmp_path):
    touch(tmp_path, "wav/ann/a.wav", "wav/bo/day1/b.wav")
    assert read(tmp_path, "a|Ann|One, two.\nb.wav|Bo|Café; three") == SPOKEN
    with pytest.raises(InputError, match=r"csv:1: 'a' may be .*ann.* or .*bo"):
        read(touch(tmp_path, "wav/bo/a.wav"), "a|Hi")


def test_remarks_that_are_taken_for_speakers_are_pointed_out(folder, caplog):
    read(folder, "a|One, two.|good\nb|Café; three|good")
    assert "If it is not, add --set data.columns=[audio,text,unused]" in caplog.text


def test_no_part_of_a_text_is_lost_to_another_column_or_line(folder):
    found = listing(folder, "file,text,notes\na,Yes, he said\nb,No,good\nand so on\nc,So,good")
    lines = [str(problem).split("metadata.csv:")[1][:30] for problem, _ in found.unread]
    assert lines == ["2: a: its text may go on after", "4: and so on: is no row of a f"]
    with pytest.raises(InputError, match="cannot tell"):
        read(folder, "file|speaker\na|Ann\nb|Ann")


def test_audio_in_a_folder_of_another_name(tmp_path):
    assert read(touch(tmp_path, "takes/a.wav"), "a|Hi") == [("a.wav", None, "Hi")]
    with pytest.raises(InputError, match=r"in raw, takes.*data\.audio_root"):
        read(touch(tmp_path, "raw/a.wav"), "a|Hi")
    (entry,) = listing(tmp_path, "a|Hi", audio_root=tmp_path / "raw").entries
    assert entry.audio == tmp_path / "raw/a.wav"


def test_a_choice_between_two_files_is_pointed_out(tmp_path, caplog):
    assert read(touch(tmp_path, "wavs/a.mp3", "wavs/a.wav"), "a|Hi")[0][0] == "a.wav"
    assert "a.wav, not " in caplog.text


@pytest.mark.parametrize(
    ("text", "encoding", "language"),
    [
        *[("It’s a café, “Zoë”", e, "en") for e in ("utf-16", "utf-16-be", "utf-16-le", "utf-32")],
        ("It’s a café, “Zoë”", "cp1252", "en"),
        ("It’s a café, “Zoë”", "mac_roman", "en"),
        ("Größe, Übung", "mac_roman", "de"),
        ("Zażółć gęślą", "cp1250", "pl"),
        ("Доброе утро", "cp1251", "ru"),
        ("おはよう、世界", "cp932", "ja"),
    ],
)
def test_encodings(folder, caplog, text, encoding, language):
    assert texts_of(folder, f"a|1\nb|{text}", encoding, language) == ["1", text]
    assert (f"csv:2: not UTF-8, so read as {encoding}" in caplog.text) == ("utf" not in encoding)


def test_an_encoding_that_does_not_fit_the_language_must_be_named(folder):
    assert texts_of(folder, "b|Доброе утро", "utf-8-sig", encoding="koi8-r") == ["Доброе утро"]
    with pytest.raises(InputError, match=r"csv:2: not utf-8 text.*data\.encoding"):
        read(folder, "a|1\nb|Доброе утро", "cp1251")
    assert texts_of(folder, "b|Доброе утро", "koi8-r", encoding="koi8-r") == ["Доброе утро"]


def test_a_stray_quotation_mark_is_text_and_swallows_nothing(folder):
    texts = ['"Stop, he said', 'the end"', '"Yes," or "no"', '"Quite so."']
    for mark in "|\t;":
        assert texts_of(folder, "\n".join(f"a{mark}{text}" for text in texts)) == texts
    assert [problem.line for problem, _ in listing(folder, 'a|"Stop\ngone|end"').unread] == [2]


def test_the_setting_decides_what_quotation_marks_are(folder):
    content = 'a|"Yes."\nb|No.\nc|So.'
    assert texts_of(folder, content)[0] == '"Yes."'
    assert texts_of(folder, content, quotes="csv")[0] == "Yes."
    assert texts_of(folder, 'a|"A ""b"""', quotes="text") == ['"A ""b"""']


def test_pipers_token_id_column(folder):
    (entry,) = listing(folder, "a.wav|Ann|Hi there|1 0 20 0 2\n").entries
    assert (entry.speaker, entry.text, entry.token_ids) == ("Ann", "Hi there", (1, 0, 20, 0, 2))


def test_a_styletts2_list_with_its_validation_list(tmp_path):
    touch(tmp_path, "a.wav", "b.wav", "OOD_texts.txt")
    (tmp_path / "train_list.txt").write_text("a.wav|hˈaɪ .|0\n", encoding="utf-8")
    (tmp_path / "val_list.txt").write_text("b.wav|ɡˈoʊ !|12\n", encoding="utf-8")
    found = read_listing(tmp_path, DataSettings())
    assert [(e.phonemes, e.speaker) for e in found.entries] == [("hˈaɪ .", "0"), ("ɡˈoʊ !", "12")]
    assert found.first_held_out == 1


@pytest.mark.parametrize(
    "content",
    [
        "a|One, two.|Ann\nb|Café; three|Bo",
        "a|今天|jin tian\nb|很好|hen hao",
        "a,Yes, my dear sir\nb,No, my dear madam",
        "file|text|transcript\na|Good morning|Guten Tag allerseits\nb|Thanks a lot|Danke",
    ],
)
def test_ambiguous_columns_name_the_setting_that_settles_them(folder, content):
    with pytest.raises(InputError, match=r"csv:\d: cannot tell.*data\.columns"):
        read(folder, content)
    found = read(folder, content, columns=["audio", "text", "speaker"])
    assert [bool(speaker) for _, speaker, _ in found] == [True, True]


def test_every_bad_row_is_reported_with_its_line(folder):
    found = listing(folder, f"zz|Gone\na|Fine\nb|\n\na|one|two\nc|{'x' * 2001}\nb|Fine")
    lines = [str(problem).split("metadata.csv:")[1] for problem, _ in found.unread]
    expected = ["1: zz: no such audio", "3: b: no text", "5: a: 3 columns", "6: c: a text of over"]
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected
    assert len(found.entries) == 2


def test_bad_json_lines_are_reported_and_the_rest_is_read(folder):
    good = '{"audio": "a", "text": "Hi"}'
    bad = ['{"audio": "b", "text": "Hi}', good[:-1] + ', "offset": 3}', '{"audio": "b"}']
    found = listing(folder, "\n".join([good, *bad, good]))
    assert [problem.line for problem, _ in found.unread] == [2, 3, 4]
    assert [entry.place[-2:] for entry in found.entries] == [":1", ":5"]


def test_what_is_no_dataset_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="lists no clip"):
        read(folder, "\n\n")
    with pytest.raises(InputError, match="Save the list as CSV"):
        read(folder, "PK\x03\x04")
    with pytest.raises(InputError, match=r"no metadata\.csv.*tenuto prepare"):
        read_listing(touch(tmp_path, "talk.m4a"), DataSettings())


def tree(folder, files, **options):
    for name, text in files.items():
        (touch(folder, name) / name).write_text(text)
    return read_listing(folder, DataSettings(**options))


def test_vctk(tmp_path):
    audio = {f"wav48_silence_trimmed/p1/p1_001_mic{n}.flac": "" for n in (2, 1)}
    found = tree(tmp_path, audio | {"txt/p1/p1_001.txt": "Hi.\n", "speaker-info.txt": ""})
    assert rows(found) == [("p1_001_mic1.flac", "p1", "Hi.")]


def test_libritts(tmp_path):
    endings = {".wav": "", ".original.txt": "No. 1", ".normalized.txt": "Number one"}
    files = {f"dev/84/12/84_12_0_1{ending}": text for ending, text in endings.items()}
    found = tree(tmp_path, files | {"SPEAKERS.txt": "", "dev/84/12/84_12.trans.tsv": ""})
    assert rows(found) == [("84_12_0_1.wav", "84", "Number one")]


def test_text_files_beside_the_audio(tmp_path, caplog):
    files = {"x/t10.wav": "", "x/T10.TXT": "Ten", "x/t2.mp3": "", "x/t2.mp3.txt": "Two\r\nlines"}
    files |= {"y/lone.wav": "", "y/orphan.txt": "Hi", "README.txt": "", "x/._t2.mp3": ""}
    found = tree(tmp_path, files)
    assert [(e.speaker, e.text) for e in found.entries] == [(None, "Two lines"), (None, "Ten")]
    assert [problem.message[:15] for problem, _ in found.unread] == [
        "y/lone.wav: no ",
        "orphan: no audi",
    ]
    assert "data.speaker_folders" in caplog.text
    assert tree(tmp_path, {}, speaker_folders=True).entries[0].speaker == "x"


words = st.text("ab\"',;|.é=", min_size=0, max_size=6).map("x{}y".format)
sentences = st.lists(words | words.map('"{}"'.format), min_size=1, max_size=4).map(" ".join)
names = st.sampled_from(["a", "a.wav", "wavs/a.wav", "D:\\data\\wavs\\A.WAV"])
savings = st.tuples(
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
    st.sampled_from(["", "Recordings of May 2024\n"]),
)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(names, st.sampled_from(["Ann", "Bo B."]), sentences), min_size=1, max_size=5
    ),
    st.permutations(range(3)) | st.none(),
    st.sampled_from("|\t;,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    savings,
)
def test_whatever_a_csv_writer_saves_comes_back(folder, clips, order, mark, quoting, saving):
    end, encoding, title = saving
    stream = io.StringIO()
    table = [("path", "speaker", "text"), *clips] if order else clips
    writer = csv.writer(stream, delimiter=mark, quoting=quoting, lineterminator=end)
    writer.writerows([row[at] for at in order or (0, 2)] for row in table)
    expected = [("a.wav", speaker if order else None, text) for _, speaker, text in clips]
    assert read(folder, title + stream.getvalue(), encoding) == expected


@settings(max_examples=300)
@given(st.text('ab.,;|\t"\n\\/{}[]:1 #~', max_size=60))
def test_any_text_is_read_or_refused_with_its_file(folder, content):
    try:
        found = listing(folder, content)
        messages = [e.place for e in found.entries] + [str(p) for p, _ in found.unread]
    except InputError as error:
        messages = [str(error)]
    assert {message.startswith(str(folder)) for message in messages} == {True}
