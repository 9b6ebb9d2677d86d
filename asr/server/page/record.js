// One recording from the microphone, transcribed over the Realtime WebSocket while it is made.

const TRANSCRIPTION = "conversation.item.input_audio_transcription";
// These are made for calls, and take away sound that a recognizer uses.
const UNPROCESSED = { echoCancellation: false, noiseSuppression: false };

/** Records until `stop` is aborted and the last text has come. Throws if it breaks off. */
export async function record(choices, result, stop, say) {
  const microphone = await openMicrophone();
  const context = new AudioContext();
  try {
    await context.audioWorklet.addModule("capture.js");
    const socket = await connect(choices, context.sampleRate);
    const capture = new AudioWorkletNode(context, "capture", {
      numberOfOutputs: 0,
      channelCount: 1,
      channelCountMode: "explicit",
    });
    const recorder = new MediaRecorder(microphone);
    const sound = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
    let seconds = 0;
    capture.port.onmessage = ({ data: { block, isLast } }) => {
      seconds += block.length / context.sampleRate;
      const audio = btoa(String.fromCharCode(...new Uint8Array(block.buffer)));
      send(socket, "input_audio_buffer.append", { audio });
      if (!isLast) return;
      capture.port.onmessage = null;
      release(microphone);
      send(socket, "input_audio_buffer.commit");
      send(socket, "input_audio_buffer.clear"); // Its answer shows that no more items will come.
    };
    const finish = () => {
      say("Finishing…");
      capture.port.postMessage(null);
    };
    context.createMediaStreamSource(microphone).connect(capture);
    recorder.start();
    say("Recording…");
    stop.onabort = microphone.getAudioTracks()[0].onended = finish;
    if (stop.aborted) finish();

    const failure = await follow(socket, result, say);
    stop.onabort = capture.port.onmessage = null;
    socket.close();
    recorder.stop();
    result.finishLive(await sound, seconds, !failure);
    if (failure) throw new Error(`${failure} The recording has stopped, and its text is incomplete.`);
  } finally {
    release(microphone);
    context.close();
  }
}

async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("A browser records only from a page on localhost or HTTPS.");
  }
  return navigator.mediaDevices.getUserMedia({ audio: UNPROCESSED }).catch(({ name, message }) => {
    if (name === "NotAllowedError") throw new Error("This page may not use the microphone.");
    throw new Error(`The microphone cannot be opened: ${message}.`);
  });
}

function release(microphone) {
  for (const track of microphone.getTracks()) track.stop();
}

function send(socket, type, fields = {}) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ type, ...fields }));
}

function connect({ key, task, language }, rate) {
  const url = new URL(`v1/realtime?task=${task}`, location.href.replace(/^http/, "ws"));
  const escaped = encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  const socket = new WebSocket(url, key ? ["realtime", `openai-insecure-api-key.${escaped}`] : []);
  const input = { format: { type: "audio/pcm", rate }, transcription: { language } };
  return new Promise((resolve, reject) => {
    socket.onopen = () =>
      send(socket, "session.update", { session: { type: "transcription", audio: { input } } });
    socket.onclose = () => reject(new Error("The server refused the recording. It may be busy."));
    socket.onmessage = ({ data }) => {
      const { type, error } = JSON.parse(data);
      if (type === "session.updated") resolve(socket);
      if (!error) return;
      reject(new Error(error.message));
      socket.close();
    };
  });
}

/** Shows the text as it comes. Gives the cause, if it does not all come. */
function follow(socket, result, say) {
  const waiting = new Set();
  let [partial, isStopped, cause] = ["", false, "The connection to the server was lost."];
  return new Promise((resolve) => {
    if (socket.readyState !== WebSocket.OPEN) resolve(cause);
    socket.onclose = () => resolve(cause);
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "input_audio_buffer.committed") {
        waiting.add(event.item_id);
      } else if (event.type === "input_audio_buffer.cleared") {
        isStopped = true;
      } else if (event.type === `${TRANSCRIPTION}.delta`) {
        result.showPartial((partial += event.delta));
      } else if (event.type === `${TRANSCRIPTION}.completed`) {
        waiting.delete(event.item_id);
        result.showPartial((partial = ""));
        const { transcript: text, start, end } = event;
        if (text) result.add({ text, start, end });
        result.noteMissing(event.missing ?? []);
      } else if (event.error && event.error.code !== "input_audio_buffer_commit_empty") {
        const sentence = `${event.error.message.replace(/^./, (first) => first.toUpperCase())}.`;
        if (event.error.code !== "falling_behind") cause = sentence;
        if (event.type === `${TRANSCRIPTION}.failed`) resolve(cause);
        say(sentence, true);
      }
      if (isStopped && !waiting.size) resolve(null);
    };
  });
}
