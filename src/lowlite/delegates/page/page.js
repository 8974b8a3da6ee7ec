"use strict";
// Text from the model reaches the page only through `append`, which never parses it.

const data = JSON.parse(document.getElementById("data").textContent);
const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((e) => [e.id, e]));
const ROW = 66, MARGIN = 40;
// No red, grey or amber: those mean refused, left on the CPU and warned.
const PARTITION_COLOURS = ["#2f7de1", "#1fa06b", "#8d5bd6", "#12a3b4", "#7f9c14", "#c755b5"];
const COLOURS = { refusal: "var(--refused)", warning: "var(--warning)", note: "var(--left)" };

// Each graph's nodes follow the previous graph's in a report, so `place` finds a box's verdict.
const nodeBoxes = [];
data.graphs.forEach((graph, number) => {
  for (const box of graph.boxes) {
    box.graph = number;
    if ("index" in box) box.place = nodeBoxes.push(box) - 1;
  }
});

let report, shown = 0, zoom = 1, frame, chosen = null;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "click") element.onclick = value;
    else if (name === "colour") element.style.setProperty("--colour", value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(page.drawing.namespaceURI, tag), attributes, children);

function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const capital = (text) => text.replace(/^./, (first) => first.toUpperCase());
const plain = (text) => text.replaceAll("`", "");
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const scaled = (unit) => (amount) => {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, amount.toPrecision(3))) / 3));
  return `${+(amount / 1000 ** power).toPrecision(3)} ${["", "k", "M", "G"][power]}${unit}`;
};
const size = scaled("B");
const work = (amount) => `${scaled("")(amount).trim()} multiply-adds`;
const percent = (share) =>
  share === 0 || share === 1
    ? `${100 * share}%`
    : `${Math.min(99.9, Math.max(0.1, 100 * share)).toFixed(1)}%`;

const failure = (each) =>
  !each.falls_back && each.nodes.some((node) => !node.accepted) ? "cannot run"
    : each.fails ? "fails" : null;

const verdictOf = (box) => report.nodes[box.place];
// With no CPU to fall back on, a runtime has no partitions.
const partitionColour = (number) =>
  PARTITION_COLOURS[report.falls_back ? number % PARTITION_COLOURS.length : 0];
const halfHeight = (box) => (box.unpacks ? 11 : 20);

function colourOf(verdict) {
  if (verdict && !verdict.accepted) return COLOURS.refusal;
  return verdict?.partition == null ? COLOURS.note : partitionColour(verdict.partition);
}

function showReport(next) {
  report = next;
  const targets = data.reports.map((each) =>
    html("button", { "aria-pressed": each === report, click: () => showReport(each) },
      each.target, data.reports.length > 1 && ` ${failure(each) ?? percent(each.share)}`));
  replace(page.targets, targets);

  const total = report.nodes.reduce((sum, node) => sum + node.multiply_adds, 0);
  const [verdict, detail] = headline(total);
  replace(page.headline, html("b", { class: failure(report) ? "failure" : "" }, verdict), ` ${detail}`);
  const hasPartitions = report.falls_back && !report.fails;
  page.bar.hidden = page.totals.hidden = !hasPartitions;
  replace(page.bar, report.partitions.map((partition, number) => {
    const share = partition.multiply_adds / total;
    const width = total ? share : partition.nodes.length / report.nodes.length;
    return html("div", { style: `width: ${100 * width}%`, colour: partitionColour(number) });
  }));
  const delegated = report.nodes.filter((node) => node.delegated).length;
  const bytes = report.partitions.reduce((sum, p) => sum + p.input_bytes + p.output_bytes, 0);
  replace(page.totals, `${delegated} of ${counted(report.nodes.length, "node")} in ` +
    counted(report.partitions.length, "partition"),
    bytes && html("div", {}, `${size(bytes)} cross their borders in each run`));

  replace(page.fix, report.fix && [
    `Next step: ${plain(report.fix.text)}`, html("code", {}, report.fix.command),
  ]);
  page.fix.hidden = !report.fix;

  const section = (cause) => (cause.fails ? "failure" : cause.symptom ? "symptom" : cause.kind);
  const causes = (name) =>
    report.causes.filter((cause) => section(cause) === name).map((each) => causeEntry(each, total));
  const sections = {
    "Why it fails": causes("failure"),
    [report.falls_back ? "Root causes, most costly first" : "Why it cannot run"]: causes("refusal"),
    "Left on the CPU as a result": causes("symptom"),
    "Will fail or be wrong if delegated": causes("warning"),
    "Only the device can decide": causes("note"),
    Partitions: hasPartitions ? report.partitions.map(partitionEntry) : [],
    "Register these kernels": report.resolver.map((call) => html("small", {}, `resolver.${call};`)),
  };
  replace(page.lists, ...Object.entries(sections).map(([title, entries]) =>
    entries.length && [html("h2", {}, title), ...entries]));
  draw();
}

function headline(total) {
  const nodes = counted(report.nodes.length, "node");
  const refused = report.nodes.filter((node) => !node.accepted).length;
  const isDoubtful = report.nodes.some((node) => node.delegated && node.warnings.length);
  const doubt = isDoubtful ? ", but the results may be wrong" : "";
  if (!report.falls_back && refused) return ["Cannot run", `${refused} of ${nodes} refused`];
  if (report.fails) return ["Fails", `${report.target} will run none of the model`];
  if (!report.falls_back) return ["Runs", `${nodes} accepted${doubt}`];
  return [percent(report.share), `of the ${total ? "multiply-adds" : "nodes"} delegated${doubt}`];
}

function causeEntry(cause, total) {
  const boxes = cause.nodes.map((place) => nodeBoxes[place]);
  const operators = [...new Set(boxes.map((box) => box.label))];
  const gain = cause.frees || cause.blocks;
  const isRewritten = cause.nodes.every((place) => report.fix?.result?.changed.includes(place));
  const advice = isRewritten ? "lowlite fix rewrites these nodes." : plain(cause.advice);
  return html("button",
    { colour: COLOURS[cause.symptom ? "note" : cause.kind], click: () => chooseNext(boxes) },
    capital(cause.text),
    gain && report.falls_back && html("strong", {}, `Mending this frees ${percent(gain / total)}`,
      " of the multiply-adds", !cause.frees && ", after the other causes"),
    html("small", {}, counted(boxes.length, "node"),
      cause.multiply_adds && `, ${work(cause.multiply_adds)}`,
      `: ${clipped(operators.join(", "), 70)}`),
    cause.advice && html("small", {}, advice));
}

function partitionEntry(partition, number) {
  const click = () => chooseNext(nodeBoxes.filter((box) => verdictOf(box).partition === number));
  return html("button", { colour: partitionColour(number), click },
    `${number}: ${counted(partition.nodes.length, "node")}, ${work(partition.multiply_adds)}`,
    html("small", {}, `${size(partition.input_bytes)} in, ${size(partition.output_bytes)} out`,
      partition.subgraph && `, subgraph ${partition.subgraph}`));
}

function draw() {
  const { boxes, edges } = data.graphs[shown];
  let left = 0, right = 0, rows = 0;
  const cover = (x, row, reach) => {
    left = Math.min(left, x - reach);
    right = Math.max(right, x + reach);
    rows = Math.max(rows, row);
  };
  for (const box of boxes) cover(box.x, box.row, box.width / 2);
  for (const edge of edges) for (const [x, row] of edge.route) cover(x, row, 0);
  frame = {
    x: left - MARGIN, y: -MARGIN, width: right - left + 2 * MARGIN, height: rows * ROW + 2 * MARGIN,
  };
  for (const picture of [page.drawing, page.overview]) {
    picture.setAttribute("viewBox", Object.values(frame).join(" "));
  }
  replace(page.drawing, edges.map((edge) => drawEdge(edge, boxes)), boxes.map(drawBox));
  // Refused nodes go last and wider, so that one among a thousand still shows.
  const isRefused = (box) => verdictOf(box)?.accepted === false;
  replace(page.overview, boxes.toSorted((a, b) => isRefused(a) - isRefused(b)).map((box) =>
    svg("rect", { ...outline(box), colour: colourOf(verdictOf(box)),
      "stroke-width": isRefused(box) ? 3 : 0.5 })));
  resize();
  mark(chosen?.graph === shown ? chosen : null);
}

const outline = (box) => ({
  x: box.x - box.width / 2, y: box.row * ROW - halfHeight(box),
  width: box.width, height: 2 * halfHeight(box),
});

function drawEdge(edge, boxes) {
  const start = boxes[edge.start], end = boxes[edge.end];
  let x = start.x, y = start.row * ROW + halfHeight(start), d = `M${x} ${y}`;
  edge.route.slice(1).forEach(([nextX, row], step) => {
    const isLast = step === edge.route.length - 2;
    const top = row * ROW - (isLast ? halfHeight(end) : 12), middle = (y + top) / 2;
    d += `C${x} ${middle} ${nextX} ${middle} ${nextX} ${top}`;
    [x, y] = [nextX, top + 24];
    if (!isLast) d += `V${y}`;
  });
  const side = (box) => verdictOf(box)?.partition ?? null;
  const crosses = report.falls_back && side(start) !== side(end) && !start.unpacks;
  return (edge.element = svg("path", { d, class: crosses ? "crossing" : "" }));
}

function drawBox(box) {
  const verdict = verdictOf(box), y = box.row * ROW;
  const [name, type] = box.outputs[0] ?? ["", ""];
  const findings = verdict ? [...verdict.reasons, ...verdict.warnings] : [];
  // What was found comes first, and the rule after it.
  const reason = findings[0]?.split(/, but |; /)[0].replace(/^\S+ is (not supported)/, "$1");
  const label = verdict ? box.label : `${box.label} ${name}`;
  const lines = box.unpacks
    ? [svg("text", { x: box.x, y: y + 4, class: "caption" }, label)]
    : [svg("text", { x: box.x, y: y - 3 }, clipped(label, 28)),
       svg("text", { x: box.x, y: y + 12, class: "caption" }, clipped(reason ?? type, 40))];
  const role = !verdict ? "end" : verdict.accepted ? "accepted" : "refused";
  return (box.element = svg("g",
    { class: `box ${role}`, colour: colourOf(verdict), click: () => mark(box) },
    svg("title", {}, [label, ...findings].join("\n")),
    svg("rect", { ...outline(box), rx: verdict ? 6 : 20 }),
    verdict?.warnings.length &&
      svg("circle", { cx: box.x + box.width / 2, cy: y - halfHeight(box), r: 7 }),
    lines));
}

function mark(box) {
  chosen = box;
  const { boxes, edges } = data.graphs[shown];
  for (const each of boxes) each.element.classList.toggle("chosen", each === box);
  for (const { element, start, end } of edges) {
    element.classList.toggle("chosen", boxes[start] === box || boxes[end] === box);
  }
  page.details.hidden = !box;
  if (box) showDetails(box, verdictOf(box));
}

function showDetails(box, verdict) {
  const findings = (texts, colour) =>
    texts.map((text) => html("p", { class: "finding", colour }, text));
  const tensors = (title, list) => list.length && [
    html("h2", {}, title),
    ...list.map(([name, type]) => html("div", { title: name }, type, html("small", {}, name))),
  ];
  replace(page.details,
    html("button", { click: () => mark(null), "aria-label": "Close" }, "×"),
    html("b", {}, box.label),
    verdict && [
      html("small", {}, `node ${box.index}: ${standing(verdict)}`),
      ...findings(verdict.reasons, colourOf(verdict)),
      ...findings(verdict.warnings, COLOURS.warning),
      ...findings(verdict.notes, COLOURS.note),
    ],
    tensors("Inputs", box.inputs),
    tensors(verdict ? "Outputs" : "Tensor", box.outputs),
    verdict && [
      html("h2", {}, "Options"),
      html("small", {}, Object.entries(box.options).map((pair) => pair.join(" ")).join(", ")),
    ]);
}

function standing({ accepted, delegated, partition }) {
  if (!report.falls_back) return accepted ? "accepted" : "refused";
  if (!delegated) return accepted ? "accepted, but left on the CPU" : "refused";
  return partition === null ? "delegated with its caller" : `in partition ${partition}`;
}

function showGraph(number) {
  page.graphs.value = shown = number;
  draw();
}

function chooseNext(boxes) {
  const position = (boxes.indexOf(chosen) + 1) % boxes.length, box = boxes[position];
  replace(page.position, box ? `${position + 1} of ${boxes.length}` : "no match");
  if (!box) return;
  if (box.graph !== shown) showGraph(box.graph);
  mark(box);
  // Off centre, clear of the details.
  centre(box.x + page.details.offsetWidth / 2 / zoom, box.row * ROW);
}

function centre(x, y) {
  const { view } = page;
  view.scrollTo(
    (x - frame.x) * zoom - view.clientWidth / 2, (y - frame.y) * zoom - view.clientHeight / 2);
  showWindow();
}

function resize() {
  fill(page.drawing, { width: frame.width * zoom, height: frame.height * zoom }, []);
  showWindow();
}

function showWindow() {
  const height = frame.height * zoom;
  page.window.style.top = `${(100 * page.view.scrollTop) / height}%`;
  page.window.style.height = `${(100 * page.view.clientHeight) / height}%`;
}

function zoomBy(factor) {
  const { view } = page;
  const x = frame.x + Math.min(frame.width / 2 + view.scrollLeft / zoom,
    (view.scrollLeft + view.clientWidth / 2) / zoom);
  const y = frame.y + (view.scrollTop + view.clientHeight / 2) / zoom;
  zoom = Math.min(2, Math.max(0.05, zoom * factor));
  resize();
  centre(x, y);
}

function matches(box, query) {
  if (/^\d+$/.test(query)) return box.index === +query;
  const names = [box.label, ...[...box.inputs, ...box.outputs].map(([name]) => name)];
  return names.some((name) => name.toLowerCase().includes(query));
}

page.tools.onsubmit = (event) => {
  event.preventDefault();
  const query = page.search.value.trim().toLowerCase();
  chooseNext(data.graphs.flatMap((graph) => graph.boxes).filter((box) => matches(box, query)));
};
page.smaller.onclick = () => zoomBy(1 / 1.4);
page.larger.onclick = () => zoomBy(1.4);
page.view.onscroll = onresize = showWindow;
page.view.onwheel = (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 300));
};
page.drawing.onmousemove = (event) => {
  if (event.buttons === 1) page.view.scrollBy(-event.movementX, -event.movementY);
};
page.map.onmousedown = page.map.onmousemove = (event) => {
  if (event.buttons !== 1) return;
  const { x, y, width, height } = page.map.getBoundingClientRect();
  centre(frame.x + (frame.width * (event.clientX - x)) / width,
    frame.y + (frame.height * (event.clientY - y)) / height);
};
page.graphs.onchange = () => {
  showGraph(+page.graphs.value);
  centre(0, 0);
};

document.title = `${data.title}: lowlite check`;
replace(page.title, data.title);
replace(page.graphs, data.graphs.map((graph, value) =>
  html("option", { value }, `Subgraph ${value} ${graph.name}`)));
page.graphs.hidden = data.graphs.length < 2;
showReport(data.reports[0]);
centre(0, 0);
