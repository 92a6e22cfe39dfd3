// Runs in the audio thread, and hands over the microphone's samples as they are.

registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    process([channels]) {
      if (channels.length) this.port.postMessage(channels.map((samples) => samples.slice()));
      return true;
    }
  },
);
