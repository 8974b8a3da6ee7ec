"""Timing a language model: tokens a second, and how close that is to the speed of memory."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from lowlite.model import Model
from lowlite.model.calls import reachable
from lowlite.runtime.threads import usable_threads
from lowlite.tools.bench.measuring import start_up
from lowlite.tools.language.bundle import Bundle
from lowlite.tools.language.model import LanguageModel
from lowlite.tools.reporting import Report

PROMPT_TOKENS, ANSWER_TOKENS, ROUNDS = 256, 64, 3
PROBE_BYTES = 2**29  # more than a CPU's caches hold


def bench(path: Path, threads: int) -> Report:
    starts = start_up(["language", str(path), "False", str(threads)])
    model = LanguageModel(path, threads)
    prompt = min(PROMPT_TOKENS, max(1, model.context_length // 2))
    answer = max(1, min(ANSWER_TOKENS, model.context_length - prompt))
    # Each round's prompt differs, so none finds it in the KV cache. The first also compiles.
    rounds = [_round(model, [n % 2] * prompt, answer) for n in range(1 + ROUNDS)]
    reading, writing = map(min, zip(*rounds, strict=True))
    weights, bandwidth = _weight_bytes(Bundle(path).decoder()), _bandwidth(usable_threads(threads))
    return {
        "threads": threads,
        "prompt": {"tokens": prompt, "tokens_per_second": prompt / reading},
        "answer": {"tokens": answer, "tokens_per_second": answer / writing},
        "first_token_seconds": reading,
        "weight_bytes": weights,
        "memory_bytes_per_second": bandwidth,
        "bandwidth_share": weights * answer / writing / bandwidth,
        **starts,
    }


def _round(model: LanguageModel, prompt: list[int], count: int) -> tuple[float, float]:
    """The seconds until the first token, and those for `count` more."""
    began = time.perf_counter()
    times = [time.perf_counter() for _ in model.generate_tokens(prompt, count + 1, stop=[])]
    return times[0] - began, time.perf_counter() - times[0]


def _weight_bytes(model: Model) -> int:
    """What decoding a token reads. Of a table that is only looked up, that is next to nothing."""
    decode = next(x.graph for x in model.signatures if x.key == "decode")
    buffers = {
        x.buffer
        for graph in reachable(model, [decode])
        for operator in model.graphs[graph].operators
        if operator.op not in ("EMBEDDING_LOOKUP", "GATHER")
        for x in operator.inputs
        if x and x.buffer
    }
    return sum(buffer.content.size for buffer in buffers)


def _bandwidth(threads: int) -> float:
    """Bytes a second. NumPy finds a maximum in vector code, and without the GIL."""
    parts = np.array_split(np.ones(PROBE_BYTES, np.uint8), threads)
    with ThreadPoolExecutor(threads) as pool:

        def seconds() -> float:
            began = time.perf_counter()
            list(pool.map(np.max, parts))
            return time.perf_counter() - began

        return PROBE_BYTES / min(seconds() for _ in range(2 * ROUNDS))
