"""Templates, tokenizers and streaming."""

import sys

import pytest
from decoders import (
    END,
    PIECES,
    START,
    sentencepiece_tokenizer,
    write_bundle,
)
from sentencepiece import SentencePieceProcessor

import lowlite
from lowlite.tools.language import template
from lowlite.tools.language.bundle import Bundle
from lowlite.tools.language.text import Text, messages_of
from lowlite.tools.language.tokenizer import load_tokenizer

MESSAGES = [
    {"role": role, "content": content}
    for role, content in [("system", "be"), ("user", "hi"), ("assistant", "yo"), ("user", "ok")]
]
AFFIXES = {
    role: {"prefix": f"{letter}:", "suffix": "</s>"}
    for role, letter in [("system", "s"), ("user", "u"), ("model", "a")]
}


@pytest.fixture
def text(tmp_path):
    def make(**options):
        bundle = Bundle(write_bundle(tmp_path / "m.litertlm", **options))
        return Text(bundle, load_tokenizer(bundle.tokenizer()))

    return make


@pytest.mark.parametrize(
    "metadata", [{}, {"jinja_prompt_template": "", "prompt_templates": AFFIXES}]
)
def test_a_conversation_s_tokens(text, metadata):
    ids = text(**metadata).tokens(MESSAGES)
    assert "".join(PIECES[n] for n in ids) == "<s>s:be</s>u:hi</s>a:yo</s>u:ok</s>a:"
    assert ids.count(END) == 4


@pytest.mark.parametrize("start", ["{{ bos_token }}", "<s>", ""])
def test_there_is_one_start_token(text, start):
    assert text(jinja_prompt_template=start + "a").tokens(MESSAGES) == [START, PIECES.index("a")]


def test_sentencepiece_s_control_tokens(text):
    library = SentencePieceProcessor(model_proto=(content := sentencepiece_tokenizer()))
    want = [START, *library.encode("u:the fox"), END, *library.encode("a:")]
    assert text(tokenizer=content).tokens(messages_of("the fox")) == want


def test_a_character_of_several_tokens_is_streamed_whole(text):
    content = sentencepiece_tokenizer(288, byte_fallback=True)
    ids = SentencePieceProcessor(model_proto=content).encode("z€ z")
    assert list(text(tokenizer=content).stream([*ids, 999])) == ["z", "€", " ", "z"]


@pytest.mark.parametrize(
    ("written", "pieces"),
    [("aenk:endb", ["a", "enk", ":"]), ("aen", ["a", "en"]), ("eend", ["e"]), ("xaxyz", ["xa"])],
)
def test_a_stop_text_is_held_back(text, written, pieces):
    stops = [{"token_str": "end\n"}, {"token_str": ":end\n"}]
    stops.append({"token_ids": {"ids": [*map(PIECES.index, "xy")]}})
    assert list(text(stop_tokens=stops).stream(map(PIECES.index, written))) == pieces


def test_without_stop_tokens_the_special_ones_stop(text):
    assert text(stop_tokens=[]).stop_ids == [START, END]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{% include 'pyproject.toml' %}", "no loader"),
        ("{% for i in range(9999) %}{{ 'a' * 999 }}{% endfor %}", "wrote more than"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "Expected an expression"),
        pytest.param(
            "{{ 'a'.ljust(2 ** 30) | length }}",
            "more than 512 MiB",
            marks=pytest.mark.skipif(sys.platform == "darwin", reason="it has no such limit"),
        ),
    ],
)
def test_a_bad_template(source, message):
    with pytest.raises(lowlite.Error, match=f"chat template of m failed: .*{message}"):
        template.render("m", source, {})


def test_a_generation_block_writes_its_body():
    source = "{% for x in 'ab' %}<{% generation %}{{ x }}{% endgeneration %}>{% endfor %}"
    assert template.render("m", source, {}) == "<a><b>"


def test_a_template_that_does_not_end(monkeypatch):
    monkeypatch.setattr(template, "MAX_TEMPLATE_SECONDS", 0.5)
    with pytest.raises(lowlite.Error, match="ran for more than"):
        template.render("m", "{% for i in range(99999) %}" * 3 + "{% endfor %}" * 3, {})


@pytest.mark.parametrize(
    "prompt", [[], [1, 2], None, [{"role": "user"}], [{"role": [], "content": ""}]]
)
def test_bad_messages(prompt):
    with pytest.raises(lowlite.Error, match="A prompt is text"):
        messages_of(prompt)
