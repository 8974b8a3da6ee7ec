"""A tiny language model with random weights, laid out as litert-torch exports one."""

import io
import json
import string
from pathlib import Path

import numpy as np
from support import litert_interpreter

import lowlite

CONTEXT, WIDTH, RING, WINDOW = 96, 16, 8, 5
SPECIAL = ["<s>", "</s>"]
PIECES = [*SPECIAL, *string.ascii_lowercase, *" :\n\x1b"]
START, END, VOCABULARY = 0, 1, len(PIECES)
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)


def weights(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


TABLES = {
    "embeddings": weights(0, VOCABULARY, WIDTH),
    "per_layer_embeddings": weights(1, VOCABULARY, WIDTH),
}


def decoder(sizes=(4, 8), mask="float32", local=None, embedders=False, recurrent=False):
    """`local` adds a layer with a sliding window, whose cache is a "ring" or of "full" length."""
    first = lowlite.Builder()
    options = mask, local, embedders, recurrent
    outputs = _signature(first, "decode", 1, *options)
    for size in sizes:
        b = first.subgraph()
        b.finish(_signature(b, f"prefill_{size}", size, *options))
    return first.build(outputs)


def _signature(b, key, n, mask, local, embedders, recurrent):
    inputs, outputs = {}, {}

    def take(name, shape, dtype="float32"):
        inputs[name] = b.input(shape, dtype, name=f"{key}_{name}")
        return inputs[name]

    def op(name, operands, shape=(1, n, WIDTH), dtype="float32", **options):
        return b.op(name, operands, b.tensor(shape, dtype), **options)

    def dense(x, seed, units=WIDTH):
        return op(
            "FULLY_CONNECTED",
            [x, weights(seed, units, WIDTH) / 2, None],
            (1, n, units),
            keep_num_dims=True,
        )

    def attend(x, seed, keys, mask):
        shape = (1, n, keys.shape[1])
        scores = op("BATCH_MATMUL", [dense(x, seed), keys], shape, adj_y=True)
        mask = op("RESHAPE", [mask, shape], shape, mask.type)
        if mask.type == "BOOL":
            mask = op("SELECT_V2", [mask, 0.0, -1e38], shape)
        shares = op("SOFTMAX", [op("ADD", [scores, mask], shape)], shape, beta=0.25)
        return op("TANH", [op("ADD", [x, op("BATCH_MATMUL", [shares, keys])])])

    def cached(name, new):
        cache = take(name, (1, CONTEXT, WIDTH))
        start = op(
            "PAD", [op("SLICE", [positions, [0], [1]], (1,), "int32"), [[1, 1]]], (3,), "int32"
        )
        outputs[name] = op("DYNAMIC_UPDATE_SLICE", [cache, new, start], cache.shape)
        return outputs[name]

    def in_ring(name, new):
        ring = take(name, (1, RING, WIDTH))
        slots = op("FLOOR_MOD", [positions, RING], (n,), "int32")
        hits = op(
            "EQUAL",
            [np.arange(RING, dtype=np.int32).reshape(1, -1, 1), slots],
            (1, RING, n),
            "bool",
        )
        moved = op("BATCH_MATMUL", [op("CAST", [hits], hits.shape), new], ring.shape)
        is_hit = op("REDUCE_ANY", [hits, [2]], (1, RING, 1), "bool", keep_dims=True)
        outputs[name] = op("SELECT_V2", [is_hit, moved, ring], ring.shape)
        if n == 1:
            return outputs[name]
        return op("CONCATENATION", [ring, new], (1, RING + n, WIDTH), axis=1)

    positions = take("input_pos", (n,), "int32")
    if embedders:
        rows = [take(name, (1, n, WIDTH)) for name in TABLES]
    else:
        tokens = take("tokens", (1, n), "int32")
        rows = [op("GATHER", [table, tokens]) for table in TABLES.values()]
    x = op(
        "ADD", [op("MUL", rows), op("GATHER", [weights(2, CONTEXT, WIDTH), positions], (n, WIDTH))]
    )
    if recurrent:
        total = take("kv_cache_c_0", (CONTEXT, WIDTH))  # the size of a KV cache, to mislead
        outputs["kv_cache_c_0"] = op("ADD", [total, op("SUM", [x, [1]], (1, WIDTH))], total.shape)
    if local:
        keys = (in_ring if local == "ring" else cached)("kv_cache_k_1", dense(x, 3))
        x = attend(x, 4, keys, take("local_mask", (1, 1, n, keys.shape[1]), mask))
    if mask:
        visible = take("mask", (1, 1, n, CONTEXT), mask)
    else:
        column = op("RESHAPE", [positions, [n, 1]], (n, 1), "int32")
        visible = op(
            "LESS_EQUAL", [np.arange(CONTEXT, dtype=np.int32), column], (n, CONTEXT), "bool"
        )
    x = attend(x, 5, cached("kv_cache_k_0", dense(x, 6)), visible)
    if key == "decode":
        if recurrent:
            x = op("ADD", [x, op("SIN", [op("GATHER", [outputs["kv_cache_c_0"], [[0]]])])])
        outputs["logits"] = dense(x, 7, VOCABULARY)
    b.signature(key, inputs, outputs)
    return list(outputs.values())


def embedder(table):
    b = lowlite.Builder()
    return b.build(b.op("GATHER", [table, b.input((1, 1), "int32")], b.tensor((1, 1, WIDTH))))


def litert_logits(model, tokens):
    """After each token in turn, from `decode` alone. The model takes tokens and float masks."""
    decode = litert_interpreter(model).get_signature_runner("decode")
    inputs = {k: np.zeros(x["shape"], x["dtype"]) for k, x in decode.get_input_details().items()}
    for position, token in enumerate(tokens):
        inputs["tokens"][...], inputs["input_pos"][...] = token, position
        for name, reach in ("mask", CONTEXT), ("local_mask", WINDOW):
            if name in inputs:
                inputs[name][...] = -1e38
                inputs[name][..., max(0, position + 1 - reach) : position + 1] = 0
        inputs |= decode(**inputs)
        yield inputs.pop("logits").ravel()


def assert_greedy(model, prompt, answer):
    logits = list(litert_logits(model, [*prompt, *answer[:-1]]))[len(prompt) - 1 :]
    assert answer == [int(x.argmax()) for x in logits]


def hugging_face_tokenizer():
    """Each of the `PIECES` is a token."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": n, "content": x, "special": True, **flags} for n, x in enumerate(SPECIAL)]
    model = {"type": "BPE", "vocab": {x: n for n, x in enumerate(PIECES)}, "merges": []}
    return json.dumps(
        {"version": "1.0", "added_tokens": added, "model": model, "decoder": {"type": "Fuse"}}
    ).encode()


def sentencepiece_tokenizer(size=VOCABULARY, **options):
    from sentencepiece import SentencePieceTrainer

    SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog:"]),
        model_writer=(content := io.BytesIO()),
        model_type="bpe",
        vocab_size=size,
        bos_id=START,
        eos_id=END,
        unk_id=2,
        add_dummy_prefix=False,
        minloglevel=2,
        **options,
    )
    return content.getvalue()


def write_bundle(path, model=None, tokenizer=None, others=(), **metadata):
    """`others` are further models, by their type. Exporters use the same library."""
    import litert_lm_builder as library
    from litert_lm_builder.runtime.proto import executor_metadata_pb2, llm_metadata_pb2

    path, builder = Path(path), library.LitertLmFileBuilder()

    def part(name, content):
        (file := path.with_name(f"{path.stem}.{name}")).write_bytes(content)
        return str(file)

    defaults = {
        "start_token": {"token_str": "<s>"},
        "stop_tokens": [{"token_ids": {"ids": [END]}}],
        "jinja_prompt_template": TEMPLATE,
        "max_num_tokens": CONTEXT,
    }
    settings = {"attention_mask_settings": {"sliding_window_size": WINDOW}}
    executor = executor_metadata_pb2.ExecutorMetadata(llm_executor_metadata=settings)
    builder.add_system_metadata(library.Metadata("Authors", "lowlite", library.DType.STRING))
    builder.add_llm_metadata(
        part("llm.pb", llm_metadata_pb2.LlmMetadata(**defaults | metadata).SerializeToString())
    )
    builder.add_executor_metadata(part("executor.pb", executor.SerializeToString()))
    if tokenizer:
        builder.add_sentencepiece_tokenizer(part("model", tokenizer))
    else:
        builder.add_hf_tokenizer(part("json", hugging_face_tokenizer()))
    for kind, each in {"prefill_decode": model or decoder(), **dict(others)}.items():
        builder.add_tflite_model(
            part(f"{kind}.tflite", each.to_bytes()), library.TfLiteModelType[kind.upper()]
        )
    with path.open("wb") as file:
        builder.build(file)
    return path
