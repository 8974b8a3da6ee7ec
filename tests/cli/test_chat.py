"""`lowlite chat`, and the other commands on a bundle."""

import io
import sys
from pathlib import Path

import pytest
from decoders import PIECES, START, TABLES, assert_greedy, decoder, embedder, write_bundle

import lowlite
from lowlite.tools.bench import language
from lowlite.tools.language.bundle import Bundle


@pytest.fixture
def bundle():
    return write_bundle("m.litertlm")


def written(prompt, count):
    """By a model with no stop token, for which `</s>` is like any other."""
    tokens = list(lowlite.LanguageModel("m.litertlm").generate_tokens(prompt, count, stop=[]))
    assert_greedy(decoder(), prompt, tokens)
    return tokens


def shown(tokens, stops=("</s>",)):
    pieces = [PIECES[n] for n in tokens]
    end = min((pieces.index(x) for x in stops if x in pieces), default=None)
    assert len(pieces[:end]) > 1
    return "".join(pieces[:end]).replace("\x1b", "\\x1b") + "\n"


def test_one_prompt(command, bundle):
    prompt = [START, *map(PIECES.index, [*"s:be", "</s>", *"u:hi", "</s>", *"a:"])]
    outcome = command("chat", bundle, "hi", "--system", "be", "--max-tokens", 8)
    assert (outcome.status, outcome.out, outcome.err) == (0, shown(written(prompt, 8)), "")


def test_a_bare_model_continues_the_text(command, bundle):
    bare = "chat", "m.prefill_decode.tflite", "hello", "--max-tokens", 8
    assert command(*bare).refuses("has no tokenizer", "--tokenizer")
    assert command(*bare, "--tokenizer", "missing.json").refuses("missing.json is not a file")
    assert command(*bare, "--tokenizer", "m.llm.pb").refuses("m.llm.pb", "tokenizer cannot be read")
    want = shown(written([*map(PIECES.index, "hello")], 8), ["<s>", "</s>"])
    assert command(*bare, "--tokenizer", "m.json").out == want


def test_ctrl_c_ends_the_answer_and_keeps_the_chat(command, bundle, monkeypatch):
    asked = []

    def generate(self, messages, **options):
        asked.append([x["content"] for x in messages])
        if messages[-1]["content"] == "withdrawn":
            raise KeyboardInterrupt
        yield "a\x1b[2J\x9b\r\u202e\tb\n"
        if messages[-1]["content"] == "long":
            raise KeyboardInterrupt

    monkeypatch.setattr(lowlite.LanguageModel, "generate", generate)
    monkeypatch.setattr("sys.stdin", io.StringIO("long\n\nshort\n"))
    outcome = command("chat", bundle)
    assert (outcome.status, outcome.out) == (0, "a\\x1b[2J\\x9b\\r\\u202e\tb\n\n" * 2)
    assert asked == [["long"], ["long", "a\x1b[2J\x9b\r\u202e\tb\n", "short"]]
    assert command("chat", bundle, "long").status == 130
    monkeypatch.setattr("sys.stdin", io.StringIO("withdrawn\nshort\n"))
    assert command("chat", bundle).status == 0
    assert asked[-2:] == [["withdrawn"], ["short"]]


def test_standard_input_that_is_not_text_or_is_closed(command, bundle, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"h\xffi\n"), "utf-8"))
    outcome = command("chat", bundle, "--max-tokens", 4)
    want = command("chat", bundle, "h\ufffdi", "--max-tokens", 4).out
    assert (outcome.status, outcome.out) == (0, want)
    monkeypatch.setattr("sys.stdin", None)
    assert command("chat", bundle).refuses("Standard input is closed")


def test_a_temperature_is_checked_before_the_model_is_loaded(command):
    assert "--temperature" in command("chat", "missing", "--temperature", 1001).err


def test_the_extra_is_missing(command, bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert command("chat", bundle, "hi").refuses("need tokenizers", "pip install '.[chat]'")


def test_a_prompt_past_the_context(command, bundle):
    assert command("chat", bundle, "a" * 200).refuses("206 tokens", "holds 96")


def test_vision_and_audio_are_named_and_text_still_runs(command, bundle):
    parts = dict.fromkeys(["vision_encoder", "audio_adapter"], embedder(TABLES["embeddings"]))
    outcome = command("chat", write_bundle("v.litertlm", others=parts), "hi", "--max-tokens", 4)
    assert "not supported: vision_encoder, audio_adapter" in outcome.err
    assert outcome.out == command("chat", bundle, "hi", "--max-tokens", 4).out
    sections = command("inspect", "v.litertlm", "--json").json["bundle"]["sections"]
    assert [x["kind"] for x in sections if not x["supported"]] == [*parts]


def test_a_damaged_bundle(command, bundle, rng):
    whole = bundle.read_bytes()
    for length in 8, 30, 100, 20_000, len(whole) - 1:
        Path("cut.litertlm").write_bytes(whole[:length])
        assert command("chat", "cut.litertlm", "hi").refuses("cut.litertlm is damaged or cut short")
    for span in [range(24, 32), range(32, 200), *(x.span for x in Bundle(bundle).sections)]:
        Path("bad.litertlm").write_bytes(
            whole[: span.start] + b"\xff" * len(span) + whole[span.stop :]
        )
        assert command("chat", "bad.litertlm", "hi").refuses("bad.litertlm is")
    for place in rng.integers(8, int.from_bytes(whole[24:32], "little"), 60):
        Path("bad.litertlm").write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        outcome = command("inspect", "bad.litertlm")
        assert outcome.status == 0 or outcome.refuses("bad.litertlm")


def test_other_files_and_commands(command, bundle, digits):
    assert command("chat", digits, "hi").refuses("not a language model", "'decode'")
    assert command("chat", "missing", "hi").refuses("Cannot open missing")
    for words in ["run"], ["diff"], ["fix", "--target", "gpu", "-o", "out.tflite"]:
        assert command(*words, bundle).refuses(".litertlm bundle", "lowlite chat")
    with pytest.raises(ValueError, match=r"lowlite\.LanguageModel"):
        lowlite.Interpreter(str(bundle))


def test_inspect_and_check_see_the_decoder(command, bundle):
    assert "Context length: 96. Chat template: jinja" in command("inspect", bundle).out
    for words, field in (["inspect"], "signatures"), (["check", "--target", "xnnpack"], "nodes"):
        got, want = (command(*words, x, "--json").json for x in (bundle, "m.prefill_decode.tflite"))
        assert got[field] == want[field]


def test_bench(command, bundle, monkeypatch):
    monkeypatch.setattr(language, "PROBE_BYTES", 2**20)
    monkeypatch.setattr("lowlite.cli.bench.show_json", (reports := []).append)
    assert command("bench", bundle, "--json").status == 0
    [report] = reports
    assert (report["prompt"]["tokens"], report["answer"]["tokens"]) == (48, 48)
    assert 0 <= report["weight_bytes"] - 4 * 16 * (16 + 16 + 32) < 64  # the three matrices
    rate = report["bandwidth_share"] * report["memory_bytes_per_second"] / report["weight_bytes"]
    assert rate == pytest.approx(report["answer"]["tokens_per_second"])
    monkeypatch.setattr(language, "bench", lambda *_: report)
    assert "tokens/s" in command("bench", bundle).out
    assert command("bench", bundle, "--vs", "litert").refuses("not a bundle")


def test_a_compiled_bundle_needs_no_compiler(command, builds, traces):
    others = dict(
        zip(["embedder", "per_layer_embedder"], map(embedder, TABLES.values()), strict=True)
    )
    path, prompt = (
        write_bundle("m.litertlm", decoder([8], embedders=True), others=others),
        [*range(12)],
    )
    assert command("compile", path, "-o", "app.lowlite").status == 0
    builds.clear()
    traces.clear()
    model = lowlite.LanguageModel(path, compiled="app.lowlite")
    assert_greedy(decoder(), prompt, list(model.generate_tokens(prompt, 6, stop=[])))
    assert not builds
    assert not traces
