import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenuto.text.layout import passages_of
from tenuto.text.splitting import sentences_of, sure_ends
from tests.support import UNSEEN

PARAGRAPHS = [" ".join(UNSEEN[at : at + 4]) + " So it was." for at in (0, 4, 8)]


def laid_out(text):
    return [(passage.gap, passage.text) for passage in passages_of(text)]


def wrapped(width, **options):
    return [textwrap.fill(each, width, break_on_hyphens=False, **options) for each in PARAGRAPHS]


@pytest.mark.parametrize(
    "text",
    [
        "Chapter One\n\n" + "\n\n".join(PARAGRAPHS),
        "Chapter One\n" + "\n".join(PARAGRAPHS),
        "# Chapter One #\n" + "\n\n".join(wrapped(72)),
        "Chapter One\n===========\n\n" + "\n \t\n\n".join(wrapped(40)) + "\n\n",
        "Chapter One\n" + "\n".join(wrapped(70, initial_indent="   ")),
        "   Chapter One\r\n\r\n" + "\n\n".join(wrapped(100)).replace("\n", " \r\n"),
        "Chapter One\f" + "\u2029".join(PARAGRAPHS),
        "Chapter One\n\n" + "\n\n".join(each.replace(". ", ".\n") for each in PARAGRAPHS),
    ],
    ids=["blank lines", "a line each", "markdown", "underlined", "indents", "crlf", "pdf", "lines"],
)
def test_a_chapter_is_the_same_however_it_was_typed(text):
    gaps = ["section", "heading", "paragraph", "paragraph"]
    assert laid_out(text) == list(zip(gaps, ["Chapter One", *PARAGRAPHS], strict=True))


def test_no_width_makes_a_paragraph_of_a_line():
    for width in range(30, 130):
        assert [text for _, text in laid_out("\n\n".join(wrapped(width)))] == PARAGRAPHS, width


def test_lists_and_breaks_between_scenes():
    text = "Buy:\n- milk\n- eggs, if\n  fresh\n\n* * *\n\n"
    text += "CHAPTER II.\n\n“No!”\n\nA well-\nknown end."
    assert laid_out(text) == [
        ("paragraph", "Buy:"),
        ("item", "milk"),
        ("item", "eggs, if fresh"),
        ("section", "CHAPTER II."),
        ("heading", "“No!”"),
        ("paragraph", "A well-known end."),
    ]


MARKDOWN = """---
title: A day
tags:
  - cats
---
# A day

See [the next](two.md), [a cat](https://a.org/Cat_(pet) "Cat") and [more][1].<br>Look\\!

<!-- To do:
cut this -->
[![A dog.](img/dog.png)](https://a.org)

| Name | Age |
|------|----:|
| Ann  | 30  |

```python
print(1)
```

[1]: https://a.org/more
"""


def test_markdown_is_read_as_it_is_shown():
    found = passages_of(MARKDOWN.replace("\n", "\r\n"))
    assert [(each.line, each.gap, each.text) for each in found] == [
        (6, "section", "A day"),
        (8, "heading", "See the next, a cat and more. Look!"),
        (12, "paragraph", "A dog."),
        (14, "paragraph", "Name, Age"),
        (16, "item", "Ann, 30"),
        (19, "paragraph", "print(1)"),
    ]


@pytest.mark.parametrize(
    "text",
    ["[Ann]: Hello.", "[Ann][laughs] It is [sic](so).", "<a sigh> <!-- Oh", "note: It was\nlate."],
)
def test_what_only_looks_like_markdown_stays(text):
    assert laid_out(f"---\n{text}\n---")[0][1] == text.replace("\n", " ")


@pytest.mark.parametrize("text", [" ".join(UNSEEN * 4), "and on " * 2000, "a" * 9000, ".a" * 9000])
def test_a_long_paragraph_is_cut_and_loses_nothing(text):
    gaps, parts = zip(*laid_out(text), strict=True)
    assert set(gaps[1:]) == {"sentence"}
    assert max(map(len, parts)) <= 2000
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")


@settings(max_examples=150)
@given(st.text("aB1.#*->=:\n\r\t \f\x1c\xa0", max_size=60))
def test_no_letter_or_digit_is_lost(text):
    said = "".join(part for _, part in laid_out(text))
    assert [*filter(str.isalnum, said)] == [*filter(str.isalnum, text)]


@pytest.mark.parametrize(
    ("text", "is_english"),
    [
        ("It is on. |Ask Capt. Li, e.g. on Jan. 5, or J. Doe! |It is 21. |Fine", True),
        ("1. Milk is 3.5 [[a. B]] each. |“Why?” she asked.\n\n|next", True),
        ("Am 3. Mai kommt Hr. Li bzw. Frau Wu. Es ist an. |Gut", False),
    ],
)
def test_a_text_is_cut_only_where_a_sentence_surely_ends(text, is_english):
    parts = text.split("|")
    ends = [len("".join(parts[:count])) for count in range(1, len(parts))]
    assert list(sure_ends("".join(parts), is_english)) == ends


@pytest.mark.parametrize("marks", ["„“", "»«", "“”", "‚‘", "›‹"])
def test_a_sentence_ends_inside_any_languages_quotation_marks(marks):
    first = f"{marks[0]}Wer ist da?{marks[1]} "
    assert list(sentences_of(f"{first}Niemand kam.")) == [first, "Niemand kam."]
