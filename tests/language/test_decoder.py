"""The tokens that a language model writes, against LiteRT's `decode` on one token at a time."""

import decoders
import numpy as np
import pytest
from decoders import CONTEXT, TABLES, VOCABULARY, assert_greedy, decoder, write_bundle

import lowlite
from lowlite.jit import source
from lowlite.tools.language.decoder import Decoder
from lowlite.tools.language.sampling import Sampler
from lowlite.tools.language.signatures import Signature

# The options of a model, and of a plainer one that computes the same.
LAYOUTS = {
    "float mask": ({}, {}),
    "bool mask": ({"mask": "bool", "sizes": [8]}, {}),
    "no mask": ({"mask": None, "sizes": [8]}, {}),
    "no prefill": ({"sizes": []}, {}),
    "embedders": ({"embedders": True, "sizes": [8]}, {}),
    "sliding window": ({"local": "full", "sizes": [8]}, {"local": "full"}),
    "ring buffer": ({"local": "ring", "sizes": [4]}, {"local": "full"}),
    "recurrent state": ({"recurrent": True, "sizes": [8]}, {"recurrent": True}),
}
EMBEDDERS = dict(
    zip(["embedder", "per_layer_embedder"], map(decoders.embedder, TABLES.values()), strict=True)
)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("bundle") / "tiny.litertlm")


@pytest.fixture
def runs(monkeypatch):
    """The signature and the number of tokens, for each run."""
    calls, run = [], Signature.run

    def counted(self, tokens, *rest):
        calls.append((self.key, len(tokens)))
        run(self, tokens, *rest)

    monkeypatch.setattr(Signature, "run", counted)
    return calls


def answer(model, prompt, count=6, **options):
    return list(model.generate_tokens(prompt, count, stop=[], **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tokens_are_litert_s(layout, tmp_path, rng):
    options, plain = LAYOUTS[layout]
    others = EMBEDDERS if "embedders" in options else {}
    model = lowlite.LanguageModel(
        write_bundle(tmp_path / "m.litertlm", decoder(**options), others=others)
    )
    oracle, history, seen = decoder(**plain), [], set()
    # Around each prefill size, going on from the last answer, going back, and at the cache's end.
    for kept, added in (
        (0, 1),
        (0, 4),
        (0, 8),
        (0, 9),
        (15, 10),
        (20, 7),
        (3, 20),
        (20, 64),
        (90, 3),
    ):
        prompt = history[:kept] + rng.integers(VOCABULARY, size=added).tolist()
        tokens = answer(model, prompt)
        assert len(tokens) == min(6, CONTEXT + 1 - len(prompt))
        assert_greedy(oracle, prompt, tokens)
        history, seen = prompt + tokens, seen | {*tokens}
    assert len(seen) > 8


def test_only_new_tokens_are_computed(bundle, runs):
    model, prompt = lowlite.LanguageModel(bundle), [*range(2, 18)]
    runs.clear()
    first = answer(model, prompt, 2)
    assert runs == [("prefill_8", 8), ("prefill_4", 4), ("prefill_4", 3), *[("decode", 1)] * 2]
    runs.clear()
    answer(model, [*prompt, *first, 5], 1)
    assert runs == [("decode", 1)] * 2


def test_generators_may_take_turns(bundle):
    model, prompts = lowlite.LanguageModel(bundle), ([3, 4, 5, 6, 7], [3, 4, 9])
    turns = zip(*(model.generate_tokens(x, 6, stop=[]) for x in prompts), strict=True)
    for prompt, tokens in zip(prompts, zip(*turns, strict=True), strict=True):
        assert_greedy(decoder(), prompt, list(tokens))


def test_an_interrupt_after_a_run_leaves_no_stale_state(tmp_path, monkeypatch):
    graphs = decoder([8], recurrent=True)
    model, run = lowlite.LanguageModel(write_bundle(tmp_path / "m.litertlm", graphs)), Signature.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    prompt = [3, 4, *answer(model, [3, 4], 1), 5]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Signature, "run", interrupted)
        answer(model, prompt)
    assert_greedy(graphs, prompt, answer(model, prompt))


def test_an_interrupt_before_a_run_leaves_no_stale_state(tmp_path, monkeypatch):
    graphs = decoder([8], recurrent=True)
    model = lowlite.LanguageModel(write_bundle(tmp_path / "m.litertlm", graphs))

    def interrupted(*_):
        raise KeyboardInterrupt

    prompt = [3, 4, 9, 7, *answer(model, [3, 4, 9, 7], 1), 5]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Decoder, "_prefill_for", interrupted)
        answer(model, [8, 2])
    assert_greedy(graphs, prompt, answer(model, prompt))


def test_a_warm_start_parses_nothing_and_the_cache_holds_no_zeros(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(decoders, "CONTEXT", 2**15)
    monkeypatch.setattr(source, "MOST_HELD_BYTES", 0)
    graphs, prompt = decoder([4]), [*range(2, 9)]
    path = write_bundle(tmp_path / "m.litertlm", graphs)
    cold = answer(lowlite.LanguageModel(path), prompt)
    assert_greedy(graphs, prompt, cold)
    # The table of positions is as large as the KV cache.
    assert sum(x.stat().st_size for x in cache.iterdir()) < 1.5 * path.stat().st_size
    monkeypatch.delattr(source.Source, "content")
    assert answer(lowlite.LanguageModel(path), prompt) == cold


def test_stop_tokens_and_suppressed_tokens(bundle, tmp_path):
    tokens = answer(lowlite.LanguageModel(bundle), [3, 4], 12)
    last = next(x for x in tokens if x != tokens[0])
    stops = [{"token_str": decoders.PIECES[last]}]
    model = lowlite.LanguageModel(write_bundle(tmp_path / "m.litertlm", stop_tokens=stops))
    assert list(model.generate_tokens([3, 4])) == tokens[: tokens.index(last)]
    path = write_bundle(tmp_path / "n.litertlm", suppress_tokens={"ids": [last, 10**6]})
    assert last not in answer(lowlite.LanguageModel(path), [3, 4], 12)


def test_a_seed_repeats_the_sample(bundle):
    model = lowlite.LanguageModel(bundle)
    a, b, c = (answer(model, [3], 20, temperature=2, seed=seed) for seed in (1, 1, 2))
    assert a == b != c
    assert answer(model, [3], 20, temperature=2, top_k=1) == answer(model, [3], 20)


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ((1, None, None), [1, 4, 2, 3]),
        ((0.5, None, None), [1, 16, 4, 9]),
        ((None, 3, None), [0, 4, 2, 3]),
        ((None, None, 0.6), [0, 4, 0, 3]),
        ((None, 2, 0.55), [0, 1, 0, 0]),
        ((1e-320, 9, 1), [0, 1, 0, 0]),
    ],
)
def test_samples_have_the_right_odds(options, odds):
    sampler, logits = Sampler(*options, seed=0), np.log(np.float32([1, 4, 2, 3]))
    counts = np.bincount([sampler.choose(logits) for _ in range(2000)], minlength=4)
    np.testing.assert_allclose(counts / 2000, np.divide(odds, sum(odds)), atol=0.03)
    assert (counts > 0).tolist() == [x > 0 for x in odds]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": [1] * 100}, "has 100 tokens, but the model's context holds 96"),
        ({"tokens": []}, "prompt is empty"),
        ({"tokens": "hello"}, "list of token ids"),
        ({"tokens": np.array(1)}, "list of token ids"),
        ({"tokens": [1, VOCABULARY]}, "from 0 to 31, not 32"),
        ({"tokens": [-1]}, "not -1"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 2}, "top_p"),
        ({"top_k": 0.5}, "top_k"),
    ],
)
def test_bad_arguments_fail_at_once(bundle, arguments, message):
    with pytest.raises(lowlite.Error, match=message):
        lowlite.LanguageModel(bundle).generate_tokens(**{"tokens": [1]} | arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"embedders": True}, "no embedder model"), ({"local": "ring"}, "sliding window")],
)
def test_a_bare_model_that_needs_its_bundle(options, message, tmp_path):
    decoder(**options).save(tmp_path / "m.tflite")
    with pytest.raises(lowlite.Error, match=message):
        lowlite.LanguageModel(tmp_path / "m.tflite")
