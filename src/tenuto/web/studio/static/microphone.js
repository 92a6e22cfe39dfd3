// The microphone, with nothing done to its sound.

// People begin a word as they press the key, and press it again before the last has died away.
const SECONDS_BEFORE = 0.5;
const SECONDS_AFTER = 0.4;
const PROCESSING = {
  autoGainControl: false,
  noiseSuppression: false,
  echoCancellation: false,
  voiceIsolation: false,
};
const FAULTS = {
  NotAllowedError:
    "The browser may not use the microphone. Allow it with the icon beside the address, and in the system's privacy settings. Then try again.",
  NotFoundError: "No microphone was found. Plug one in and try again, or import recordings below.",
  OverconstrainedError: "That microphone is gone. Plug it in again, or choose another.",
  NotReadableError:
    "The microphone cannot be opened. Close other programs that use it, and try again.",
};

export async function microphones() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  return devices.filter((device) => device.kind === "audioinput" && device.label);
}

export class Microphone {
  #blocks = [];
  #frames = 0;
  #peak = 0;
  #isRecording = false;

  static async open(id) {
    if (!navigator.mediaDevices) {
      throw new Error(
        "A browser gives the microphone only to localhost, or over https. Open the studio there, or import recordings below.",
      );
    }
    const audio = { ...PROCESSING, ...(id && { deviceId: { exact: id } }) };
    const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
      throw new Error(FAULTS[error.name] ?? `The microphone cannot be opened: ${error.message}`);
    });
    const microphone = new Microphone(stream.getAudioTracks()[0]);
    await microphone.#connect(stream);
    return microphone;
  }

  constructor(track) {
    this.track = track;
    this.settings = track.getSettings();
    // At the microphone's own rate, so that nothing is resampled.
    this.context = new AudioContext({ sampleRate: this.settings.sampleRate });
  }

  async #connect(stream) {
    await this.context.audioWorklet.addModule("capture.js");
    // An interface may have the microphone on either input. The server finds the one in use.
    const channelCount = Math.min(this.settings.channelCount ?? 1, 2);
    const node = new AudioWorkletNode(this.context, "capture", {
      numberOfOutputs: 0,
      channelCount,
      channelCountMode: "explicit",
    });
    this.source = this.context.createMediaStreamSource(stream);
    this.source.connect(node);
    await this.context.resume();
    await new Promise((flowing) => {
      node.port.onmessage = ({ data }) => flowing(this.#add(data));
    });
  }

  #add(block) {
    this.#blocks.push(block);
    this.#frames += block[0].length;
    for (const samples of block)
      for (const sample of samples) this.#peak = Math.max(this.#peak, Math.abs(sample));
    while (!this.#isRecording && this.seconds > SECONDS_BEFORE)
      this.#frames -= this.#blocks.shift()[0].length;
  }

  get seconds() {
    return this.#frames / this.context.sampleRate;
  }

  get isProcessed() {
    return Object.keys(PROCESSING).some((name) => this.settings[name]);
  }

  // The peak since the last call, in dBFS.
  level() {
    const decibels = 20 * Math.log10(this.#peak);
    this.#peak = 0;
    return decibels;
  }

  start() {
    this.#isRecording = true;
  }

  // A WAV file of 32-bit floats.
  async stop() {
    await new Promise((resolve) => setTimeout(resolve, 1000 * SECONDS_AFTER));
    const wav = asWav(this.#blocks, this.#frames, this.context.sampleRate);
    [this.#blocks, this.#frames, this.#isRecording] = [[], 0, false];
    return wav;
  }

  close() {
    this.track.stop();
    this.context.close();
  }
}

function asWav(blocks, frames, rate) {
  const channels = blocks[0]?.length ?? 1;
  const samples = new Float32Array(frames * channels);
  let at = 0;
  for (const block of blocks) {
    for (let frame = 0; frame < block[0].length; frame++)
      for (const channel of block) samples[at++] = channel[frame];
  }
  const [long, short] = [
    (...values) => Uint32Array.from(values),
    (...values) => Uint16Array.from(values),
  ];
  const format = [
    long(16),
    short(3, channels),
    long(rate, 4 * channels * rate),
    short(4 * channels, 32),
  ];
  const parts = [
    "RIFF",
    long(36 + samples.byteLength),
    "WAVEfmt ",
    ...format,
    "data",
    long(samples.byteLength),
    samples,
  ];
  return new Blob(parts, { type: "audio/wav" });
}
