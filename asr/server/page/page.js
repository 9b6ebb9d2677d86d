// Text from the server or from a file's name only ever goes into text nodes.

const FILE_FORMATS = ["txt", "srt", "vtt", "json"];
// After the reader scrolls, the page does not pull back to the spoken word for this long.
const HANDS_OFF_MILLISECONDS = 4000;

const byId = (id) => document.getElementById(id);
const player = byId("player");

let words = []; // { start, node }, in order
let marked = null;
let scrolledAt = -Infinity;
let request = new AbortController();

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function clock(seconds) {
  const text = new Date(seconds * 1000).toISOString().slice(11, 19);
  return text.replace(/^00:/, "");
}

function say(message, isError = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("error", isError);
}

async function call(route, settings = {}) {
  const key = byId("key").value.trim();
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(`v1/${route}`, { ...settings, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("key-field").hidden = false;
    throw new Error(key ? "That API key is wrong." : "This server needs its API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (pending + chunk.value).split("\n\n");
    pending = lines.pop();
    for (const line of lines) yield JSON.parse(line.slice("data: ".length));
  }
}

async function showModel() {
  const [model] = (await (await call("models")).json()).data;
  if (!byId("model").textContent && model.task === "translate") byId("task").value = "translations";
  byId("model").textContent = model.id;
}

async function transcribe(file, signal) {
  reset(file);
  say("Listening…");
  await showModel(); // A wrong key shows here, before a long upload.
  const body = new FormData();
  body.append("language", byId("language").value.trim());
  body.append("stream", "true");
  for (const format of FILE_FORMATS) body.append("files[]", format);
  body.append("file", file);
  const response = await call(`audio/${byId("task").value}`, { method: "POST", body, signal });
  byId("result").hidden = false;
  for await (const event of events(response)) {
    if (event.error) throw new Error(event.error.message);
    if (event.type === "transcript.text.done") return showResult(file, event.files);
    byId("transcript").append(event.delta);
    say(`Listening… ${clock(event.end)} done`);
  }
  throw new Error("The connection closed before the transcript was finished.");
}

function reset(file) {
  words = [];
  byId("result").hidden = true;
  for (const link of byId("downloads").children) URL.revokeObjectURL(link.href);
  byId("downloads").replaceChildren();
  byId("transcript").replaceChildren();
  URL.revokeObjectURL(player.src);
  player.hidden = false;
  player.src = URL.createObjectURL(file);
}

function showResult(file, files) {
  const { segments, missing, duration, language } = JSON.parse(files.json);
  byId("transcript").replaceChildren(...segments.map(segmentRow));
  const stem = file.name.replace(/\.[^.]*$/, "");
  for (const format of FILE_FORMATS) {
    const href = URL.createObjectURL(new Blob([files[format]], { type: "application/octet-stream" }));
    const link = element("a", { href, download: `${stem}.${format}` }, `↓ ${format.toUpperCase()}`);
    byId("downloads").append(link);
  }
  const gaps = missing.map(({ start, end }) => `${clock(start)}–${clock(end)}`).join(", ");
  const notes = [
    segments.length ? clock(duration) : "No speech was found",
    language,
    gaps && `No text was found for the speech at ${gaps}`,
    player.error && "This browser cannot play the file",
  ];
  say(notes.filter(Boolean).join(" · "));
  follow();
}

function segmentRow(segment) {
  const text = element("span", { dir: "auto" });
  for (const { word, start } of segment.words ?? []) {
    const node = element("span", { className: "word", onclick: () => seek(start) }, word.trim());
    text.append(/^\s/.test(word) && text.firstChild ? " " : "", node);
    words.push({ start, node });
  }
  const time = element("button", { onclick: () => seek(segment.start) }, clock(segment.start));
  return element("p", { className: "segment" }, time, text);
}

function seek(seconds) {
  if (player.error || !getSelection().isCollapsed) return; // Selecting text is not a click.
  player.currentTime = seconds;
  player.play();
}

function follow() {
  // A player rounds the time that it seeks to, sometimes down.
  const node = words.findLast(({ start }) => start <= player.currentTime + 0.005)?.node;
  if (node === marked) return;
  for (const old of document.querySelectorAll(".now")) old.classList.remove("now");
  marked = node;
  node?.classList.add("now");
  node?.closest(".segment").classList.add("now");
  if (!player.paused && performance.now() - scrolledAt > HANDS_OFF_MILLISECONDS) {
    node?.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }
}

// The player's own time events come too seldom for short words.
function followEachFrame() {
  follow();
  if (!player.paused) requestAnimationFrame(followEachFrame);
}

function report(error) {
  if (error.name !== "AbortError") say(error.message, true);
}

player.onplay = followEachFrame;
player.ontimeupdate = follow;
player.onerror = () => (player.hidden = true);
for (const type of ["wheel", "touchmove"]) {
  addEventListener(type, () => (scrolledAt = performance.now()), { passive: true });
}
byId("file").onchange = ({ target }) => {
  byId("name").textContent = target.files[0]?.name ?? "Choose a recording, or drop one here";
};
byId("form").onsubmit = (event) => {
  event.preventDefault();
  request.abort();
  request = new AbortController();
  transcribe(byId("file").files[0], request.signal).catch(report);
};
showModel().catch(report);
