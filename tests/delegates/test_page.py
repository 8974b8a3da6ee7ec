import html
import json
import os
import random
import re
import subprocess
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st
from tools import require

import lowlite
from lowlite.cli import main
from lowlite.delegates.page.layout import lay_out

MARKUP = '</script><!--<img id="parsed" src=x>$script&amp;'
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,800 --dump-dom"
)
# Uses the page as a reader would, and leaves what it saw in the document.
VISIT = """<script>
const one = (query) => document.querySelector(query);
const all = (query) => [...document.querySelectorAll(query)];
const isInView = (element) => {
  const box = element.getBoundingClientRect(), view = one("#view").getBoundingClientRect();
  return box.top > view.top && box.bottom < view.bottom && box.right > view.left;
};
const seen = { boxes: all(".box").length, refused: all(".refused").map((e) => e.textContent) };
seen.colours = new Set(all(".accepted rect").map((e) => getComputedStyle(e).fill)).size;
one("#lists button").click();
seen.cause = [isInView(one(".box.chosen")), one("#details").textContent];
one("#search").value = "990";
one("#tools").requestSubmit();
seen.search = [isInView(one(".box.chosen")), one("#details").textContent];
all("#targets button").find((e) => e.textContent.startsWith("xnnpack")).click();
seen.switched = one("#totals").textContent;
seen.first = all("#lists h2")[0].textContent;
all("#targets button").find((e) => e.textContent.startsWith("tflite-micro")).click();
seen.micro = [one("#headline").textContent, ...all("#lists h2").map((e) => e.textContent)];
seen.parsed = all("img").length;
seen.requests = performance.getEntriesByType("resource").length;
document.body.innerHTML = "<pre></pre>";
one("pre").append(JSON.stringify(seen));
</script>"""


@given(st.sets(st.tuples(st.integers(0, 24), st.integers(0, 24))), st.sets(st.integers(0, 24)))
def test_boxes_never_overlap_and_edges_lead_down(pairs, floating):
    edges = sorted((start, end) for start, end in pairs if start < end)
    boxes, routes = lay_out([90 if i in floating else 200 for i in range(25)], edges, floating)
    for (start, end), route in zip(edges, routes, strict=True):
        assert (route[0], route[-1]) == (boxes[start], boxes[end])
        assert [spot.row for spot in route] == list(range(route[0].row, route[-1].row + 1))
    for a, b in combinations({*boxes, *(spot for route in routes for spot in route)}, 2):
        assert a.row != b.row or abs(a.x - b.x) > (a.width + b.width) / 2


def test_a_thousand_nodes_in_a_browser(tmp_path):
    browser = require("chromium")
    b, choose = lowlite.Builder(MARKUP), random.Random(0).choice
    details = {"dtype": "int8", "scale": 0.5, "zero_point": 0}
    values = [b.input((4,), name=MARKUP, **details)]
    for index in range(1000):
        operands, result = [values[-1], choose(values[-6:])], b.tensor((4,), **details)
        values.append(
            b.custom(MARKUP, operands, result) if index == 700 else b.op("ADD", operands, result)
        )
    b.build(values[-1]).save(model := tmp_path / "<img>.tflite")
    page = tmp_path / "page.html"
    assert main(["check", str(model), "--html", str(page)]) == 0
    page.write_text(page.read_text("utf-8") + VISIT, "utf-8")

    command = [browser, *FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", shown.stdout)[1]))

    assert (seen["boxes"], seen["colours"], seen["parsed"], seen["requests"]) == (1002, 2, 0, 0)
    reason = f"CUSTOM:{MARKUP} is not supported on Hexagon"
    assert [reason in text for text in seen["refused"]] == [True]
    assert seen["cause"][0] and reason in seen["cause"][1]
    assert seen["search"][0] and "node 990: in partition 1" in seen["search"][1]
    assert seen["first"].startswith("Root causes")
    assert seen["micro"] == [
        "Cannot run 1 of 1000 nodes refused",
        "Why it cannot run",
        "Register these kernels",
    ]
    assert seen["switched"].startswith("999 of 1000 nodes in 2 partitions")
