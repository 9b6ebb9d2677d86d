// One recording's transcript, with its own name, player and downloads.
// Text from the server or from a file's name only ever goes into text nodes.

export const FILE_FORMATS = {
  txt: "Text",
  srt: "SRT subtitles",
  vtt: "VTT subtitles",
  json: "JSON",
};

const SPEAKER_COLOURS = 4;
// After the reader scrolls, the page does not pull back to the spoken word for this long.
const HANDS_OFF_MILLISECONDS = 4000;
// A player rounds the time that it seeks to, sometimes down.
const SEEK_SLACK_SECONDS = 0.005;

let scrolledAt = -Infinity;
for (const type of ["wheel", "touchmove", "keydown"]) {
  addEventListener(type, () => (scrolledAt = performance.now()), { passive: true });
}

export function clock(seconds) {
  const parts = [seconds / 3600, (seconds / 60) % 60, seconds % 60];
  const text = parts.map((part) => String(Math.floor(part)).padStart(2, "0")).join(":");
  return text.replace(/^00:/, "");
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** It joins the page with its first text, so a refused request disturbs no earlier transcript. */
export class Result {
  progress = { seconds: 0, duration: 0 };
  #file;
  #list;
  #useTrack;
  #card = document.importNode(document.getElementById("result").content.firstElementChild, true);
  #player = this.#part("audio");
  #rows = []; // { start, end, text, speaker, node, words: [{ start, node }] }, by their starts
  #speakers = [];
  #marked = [];
  #partial = element("p", { className: "partial", dir: "auto" });

  /** A live recording's `file` is only a name, until `finishLive` brings its sound. */
  constructor(file, list, useTrack) {
    this.#file = file;
    this.#list = list;
    this.#useTrack = useTrack;
  }

  add(segment) {
    this.#show();
    const row = { ...segment, words: [] };
    const text = element("span", { className: "text", dir: "auto" });
    for (const { word, start } of segment.words ?? []) {
      const node = element(
        "span",
        { className: "word", onclick: () => this.#seek(start) },
        word.trim(),
      );
      text.append(/^\s/.test(word) && text.firstChild ? " " : "", node);
      row.words.push({ start, node });
    }
    if (!row.words.length) text.append(segment.text);
    const time = element("button", { onclick: () => this.#seek(row.start) }, clock(row.start));
    time.ariaLabel = `Play from ${clock(row.start)}`;
    row.node = element("p", { className: "segment" }, time, text);
    if (!segment.isTranslation) text.lang = segment.language ?? "";
    if (segment.transcript) row.node.append(element("small", { dir: "auto" }, segment.transcript));
    if (row.speaker) this.#attribute(row);
    this.#part(".transcript").append(row.node);
    this.#rows.push(row);
  }

  /** `target` is the name of a translation's language. */
  finish({ files, audio_tracks: tracks }, languageName, target) {
    this.#show();
    const { segments, missing, duration } = JSON.parse(files.json);
    this.#rows = [];
    this.#part(".transcript").replaceChildren();
    for (const segment of segments) this.add({ ...segment, isTranslation: Boolean(target) });
    for (const [format, label] of Object.entries(FILE_FORMATS))
      this.#offer(label, format, files[format]);

    const languages = new Set(segments.map(({ language }) => language).filter(Boolean));
    const facts = [
      clock(duration),
      [...languages].map(languageName).join(", "),
      target && `Translated into ${target}`,
      this.#speakers.length > 1 && `${this.#speakers.length} speakers`,
    ];
    this.#part(".facts").textContent = facts.filter(Boolean).join(" · ");
    this.noteMissing(missing);
    if (!missing.length && !segments.length) this.#note("No speech was found.");
    if (tracks) this.#offerTracks(tracks, languageName);
    this.#follow();
  }

  /** The words of an utterance that goes on. */
  showPartial(text) {
    if (!text) return this.#partial.remove();
    this.#show();
    this.#partial.textContent = text;
    this.#part(".transcript").append(this.#partial);
  }

  noteMissing(spans) {
    if (!spans.length) return;
    this.#show();
    const gaps = spans.map(({ start, end }) => `${clock(start)}–${clock(end)}`).join(", ");
    this.#note(`No text was found for the speech at ${gaps}.`);
  }

  /** `sound` is what the browser recorded, so none of it is lost with the connection. */
  finishLive(sound, duration, isComplete) {
    this.showPartial("");
    this.#show();
    this.#play(sound);
    this.progress.duration = duration;
    this.#part(".facts").textContent = isComplete ? clock(duration) : "Incomplete";
    if (!isComplete) this.interrupt();
    else if (this.#rows.length) this.#offer("Text", "txt", this.#text());
    else this.#note("No speech was found.");
    this.#offer("Audio", sound.type.match(/\/(\w+)/)?.[1] ?? "webm", sound);
  }

  /** Keeps what text there is, marked as incomplete. Returns whether there is any. */
  interrupt() {
    if (!this.#rows.length) return false;
    const { seconds, duration } = this.progress;
    const reached = `${clock(Math.max(seconds, this.#rows.at(-1).end))} of ${clock(duration)}`;
    this.#part(".facts").textContent = "Incomplete";
    this.#note(`This text is incomplete: it stops at ${reached}.`);
    this.#offer("Text so far", "incomplete.txt", this.#text());
    return true;
  }

  #text() {
    const lines = this.#rows.map(({ speaker, text }) =>
      speaker ? `${speaker}: ${text}\n` : `${text}\n`,
    );
    return lines.join("");
  }

  #part(selector) {
    return this.#card.querySelector(selector);
  }

  #show() {
    if (this.#card.parentNode) return;
    this.#part("h2").textContent = this.#file.name;
    this.#part(".facts").textContent = "In progress";
    this.#card.ontoggle = () => this.#card.open || this.#player.pause();
    if (this.#file instanceof Blob) this.#play(this.#file);
    else this.#player.hidden = true;
    for (const earlier of this.#list.children) earlier.open = false;
    this.#list.prepend(this.#card);
  }

  #play(sound) {
    Object.assign(this.#player, {
      hidden: false,
      src: URL.createObjectURL(sound),
      ariaLabel: this.#file.name,
      onplay: () => this.#followEachFrame(),
      ontimeupdate: () => this.#follow(),
      onerror: () =>
        this.#player.replaceWith(element("small", {}, "This browser cannot play the file.")),
    });
  }

  #attribute({ speaker, node }) {
    if (!this.#speakers.includes(speaker)) this.#speakers.push(speaker);
    node.dataset.colour = this.#speakers.indexOf(speaker) % SPEAKER_COLOURS;
    if (speaker === this.#rows.at(-1)?.speaker) return;
    node.prepend(element("strong", { className: "speaker", dir: "auto" }, speaker));
  }

  #note(...content) {
    this.#part(".player").before(element("p", { className: "notice" }, ...content));
  }

  #offerTracks(tracks, languageName) {
    const label = ({ number, language, title }) =>
      [`audio track ${number}`, language && languageName(language), title]
        .filter(Boolean)
        .join(", ");
    const buttons = tracks
      .filter(({ used }) => !used)
      .map((track) =>
        element("button", { onclick: () => this.#useTrack(track.number) }, `Use ${label(track)}`),
      );
    this.#note(`This is the text of ${label(tracks.find(({ used }) => used))}.`, ...buttons);
  }

  #offer(label, extension, content) {
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    const download = `${this.#file.name.replace(/\.[^.]*$/, "")}.${extension}`;
    this.#part(".downloads").append(
      element("a", { href, download, ariaLabel: `Download ${label}` }, label),
    );
  }

  #seek(seconds) {
    if (this.#player.hidden) return;
    if (this.#player.error || !getSelection().isCollapsed) return; // Selecting text is not a click.
    this.#player.currentTime = seconds;
    this.#player.play().catch(() => {}); // A pause may come before it starts.
  }

  /** Marks the latest segment and word, and those of anyone who is still speaking. */
  #follow() {
    const time = this.#player.currentTime + SEEK_SLACK_SECONDS;
    const hasBegun = ({ start }) => start <= time;
    const latest = this.#rows.findLast(hasBegun);
    const nodes = this.#rows
      .filter((row) => row === latest || (hasBegun(row) && time < row.end))
      .flatMap((row) => [row.node, row.words.findLast(hasBegun)?.node ?? row.node]);
    if (nodes.length === this.#marked.length && nodes.every((node, i) => node === this.#marked[i]))
      return;
    for (const node of this.#marked) node.classList.remove("now");
    for (const node of nodes) node.classList.add("now");
    this.#marked = nodes;
    if (!this.#player.paused && performance.now() - scrolledAt > HANDS_OFF_MILLISECONDS) {
      nodes.at(-1)?.scrollIntoView({ block: "nearest" });
    }
  }

  // The player's own time events come too seldom for short words.
  #followEachFrame() {
    this.#follow();
    if (!this.#player.paused) requestAnimationFrame(() => this.#followEachFrame());
  }
}
