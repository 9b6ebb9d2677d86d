// An audio worklet that hands the microphone's samples on as blocks of 16-bit PCM.

const BLOCK_SECONDS = 0.05;

class Capture extends AudioWorkletProcessor {
  #samples = [];

  constructor() {
    super();
    this.port.onmessage = () => this.#post(true); // The page asks for the last block.
  }

  process([[channel = []]]) {
    for (const sample of channel) this.#samples.push(Math.max(-1, Math.min(1, sample)) * 32767);
    if (this.#samples.length >= BLOCK_SECONDS * sampleRate) this.#post(false);
    return true;
  }

  #post(isLast) {
    this.port.postMessage({ block: Int16Array.from(this.#samples.splice(0)), isLast });
  }
}

registerProcessor("capture", Capture);
