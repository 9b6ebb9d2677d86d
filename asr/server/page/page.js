// The form, and one request at a time to the server.

import { record } from "./record.js";
import { Result, FILE_FORMATS, clock } from "./result.js";

const ROUTES = { transcribe: "audio/transcriptions", translate: "audio/translations" };

const byId = (id) => document.getElementById(id);
const [NO_FILE_NAME, NO_FILE_HINT] = [byId("name").textContent, byId("hint").textContent];

let model = null; // What the server says of its model, its defaults and its limits
let request = null; // The AbortController of the request under way
let recordings = 0;

function say(message, isError = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("error", isError);
}

async function call(route, settings = {}) {
  const key = byId("key").value.trim();
  // A key is ASCII, and a browser refuses to send most other text in a header.
  const headers = /^[!-~]+$/.test(key) ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(`v1/${route}`, { ...settings, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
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
  const next = () => reader.read().catch(() => ({ done: true }));
  let pending = "";
  for (let chunk; !(chunk = await next()).done;) {
    const lines = (pending + chunk.value).split("\n\n");
    pending = lines.pop();
    for (const line of lines) yield JSON.parse(line.slice("data: ".length));
  }
}

// Languages

function languageName(code) {
  const listed = model.languages.find((language) => language.code === code);
  return listed?.name ?? browserName(code, "en") ?? code;
}

function browserName(code, locale) {
  try {
    if (!Intl.DisplayNames.supportedLocalesOf(locale).length) return undefined;
    return new Intl.DisplayNames(locale, { type: "language", fallback: "none" }).of(code);
  } catch {
    return undefined; // A corpus can call its language anything.
  }
}

function languageOption({ code }) {
  // People look for Chinese under C, whatever its script.
  const name = languageName(code).replace(/^(Traditional|Simplified) Chinese$/, "Chinese, $1");
  const ownName = browserName(code, code);
  return new Option(ownName && ownName !== name ? `${name} · ${ownName}` : name, code);
}

function showLanguages() {
  const options = model.languages.map(languageOption).sort((a, b) => a.text.localeCompare(b.text));
  const defaults = model.default_languages;
  if (model.detects_language) options.unshift(new Option("Detect automatically", "auto"));
  if (defaults.length > 1) {
    const names = new Intl.ListFormat("en", { type: "disjunction" }).format(
      defaults.map(languageName),
    );
    options.unshift(new Option(`Detect ${names}`, ""));
  }
  if (!options.length) options.push(new Option("The one that the model was trained on", ""));
  byId("language").replaceChildren(...options);
  byId("language").value = defaults.length === 1 ? defaults[0] : options[0].value;
}

// The form

function translationTarget() {
  const code = model.translation_language;
  return code ? languageName(code) : "the model's target language";
}

function showTasks() {
  const labels = { transcribe: "Transcribe", translate: `Translate into ${translationTarget()}` };
  byId("task").replaceChildren(...model.tasks.map((task) => new Option(labels[task], task)));
  byId("task").value = model.task;
}

/** The choices are reset only when the server has another model or other defaults. */
async function showModel(signal) {
  const [{ created, ...described }] = (await (await call("models", { signal })).json()).data;
  if (JSON.stringify(described) === JSON.stringify(model)) return;
  model = described;
  byId("model").textContent = `Model: ${model.id}`;
  showLanguages();
  showTasks();
}

function showChosenFile() {
  const [file] = byId("file").files;
  byId("name").textContent = file?.name ?? NO_FILE_NAME;
  byId("hint").textContent = file ? "Chosen. Press Start, or choose another." : NO_FILE_HINT;
}

// A request

function showRunning(isRunning) {
  const [from, to] = isRunning ? [byId("start"), byId("cancel")] : [byId("cancel"), byId("start")];
  const hadFocus = document.activeElement === from;
  byId("start").disabled = byId("record").disabled = isRunning;
  byId("running").hidden = !isRunning;
  byId("progress").removeAttribute("value");
  byId("progress").removeAttribute("aria-valuetext");
  byId("reached").textContent = "";
  if (hadFocus) to.focus({ preventScroll: true });
}

function showProgress({ seconds, duration }) {
  const text = `${clock(seconds)} of ${clock(duration)}`;
  Object.assign(byId("progress"), { max: duration || 1, value: seconds, ariaValueText: text });
  byId("reached").textContent = text;
}

/** A default can say more than the list does, such as a script, so it is left to the server. */
function chosenLanguage() {
  const language = byId("language").value;
  return language === model.default_languages.join() ? undefined : language;
}

async function send(file, track, signal) {
  await showModel(signal); // A wrong key or too large a file shows before a long upload.
  if (file.size > model.max_megabytes * 1e6) {
    throw new Error(`${file.name} is over this server's limit of ${model.max_megabytes} MB.`);
  }
  const body = new FormData();
  if (chosenLanguage()) body.append("language", chosenLanguage());
  if (track) body.append("audio_track", track);
  body.append("stream", "true");
  body.append("progress", "true");
  for (const format of Object.keys(FILE_FORMATS)) body.append("files[]", format);
  body.append("file", file);
  const task = byId("task").value;
  return { task, response: await call(ROUTES[task], { method: "POST", body, signal }) };
}

async function transcribe(file, track, signal) {
  const result = new Result(file, byId("results"), (track) => start(file, track));
  try {
    say(`Sending ${file.name}…`);
    const { task, response } = await send(file, track, signal);
    say(`${task === "translate" ? "Translating" : "Transcribing"} ${file.name}…`);
    for await (const event of events(response)) {
      if (event.error) throw new Error(`The work broke off: ${event.error.message}.`);
      if (event.type === "transcript.progress") {
        showProgress(event);
        result.progress = event;
      } else if (event.type === "transcript.text.delta") {
        result.add({ ...event, text: event.delta.trim() });
      } else if (event.type === "transcript.text.done") {
        result.finish(event, languageName, task === "translate" && translationTarget());
        return say(`Finished ${file.name}.`);
      }
    }
    throw new Error("The connection to the server was lost.");
  } catch (error) {
    const cause = signal.aborted ? "Cancelled." : error.message;
    const hasText = result.interrupt();
    say(hasText ? `${cause} The text of ${file.name} is incomplete.` : cause, !signal.aborted);
  }
}

async function start(file, track) {
  if (request) return;
  request = new AbortController();
  showRunning(true);
  await transcribe(file, track, request.signal);
  request = null;
  showRunning(false);
}

// The microphone

function showRecording(isRecording) {
  byId("start").disabled = isRecording;
  byId("record").disabled = false;
  byId("record").textContent = isRecording ? "Stop" : "Record";
  byId("record").classList.toggle("on", isRecording);
}

async function toggleRecording() {
  if (request) {
    byId("record").disabled = true;
    return request.abort();
  }
  request = new AbortController();
  showRecording(true);
  try {
    await showModel();
    const name = `Recording ${++recordings}`;
    const key = byId("key").value.trim();
    const choices = { key, task: byId("task").value, language: chosenLanguage() };
    await record(choices, new Result({ name }, byId("results")), request.signal, say);
    say(`Finished ${name}.`);
  } catch (error) {
    say(error.message, true);
  }
  request = null;
  showRecording(false);
}

function connect() {
  showModel().then(
    () => request || say(""),
    (error) => request || say(error.message, true),
  );
}

byId("file").onchange = showChosenFile;
byId("key").onchange = connect;
byId("record").onclick = toggleRecording;
byId("cancel").onclick = () => request.abort();
byId("form").onsubmit = (event) => {
  event.preventDefault();
  byId("hint").textContent = "Choose another recording, or drop one here.";
  start(byId("file").files[0]);
};
// A file that is dropped beside the box would otherwise replace the page and its transcripts.
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  const [file] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  const chosen = new DataTransfer();
  chosen.items.add(file);
  byId("file").files = chosen.files;
  showChosenFile();
});
showChosenFile(); // A browser may restore the choice on a reload.
connect();
