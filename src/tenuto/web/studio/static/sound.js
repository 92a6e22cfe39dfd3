// Playing and drawing sound. One thing plays at a time.

import { h } from "./dom.js";

const BARS = 160;
let context, playing;

export async function decoded(blob) {
  return new OfflineAudioContext(1, 1, 48000).decodeAudioData(await blob.arrayBuffer());
}

export function stopSound(except) {
  playing?.stop();
  for (const audio of document.querySelectorAll("audio")) if (audio !== except) audio.pause();
}
addEventListener("play", (event) => stopSound(event.target), true);

// Resolves when it ends or is stopped. `onmove` gets the second that is heard.
export function play(buffer, { start = 0, end = buffer.duration, onmove = () => {} } = {}) {
  stopSound();
  context ??= new AudioContext();
  const source = (playing = new AudioBufferSourceNode(context, { buffer }));
  const began = context.currentTime;
  const timer = setInterval(() => onmove(start + context.currentTime - began), 30);
  source.connect(context.destination);
  source.start(0, start, end - start);
  return new Promise((resolve) => {
    source.onended = () => {
      clearInterval(timer);
      onmove(null);
      resolve();
    };
  });
}

// Its `mark` dims what lies outside two seconds, and `move` shows where the sound is.
export function waveform() {
  const svg = (name) => document.createElementNS("http://www.w3.org/2000/svg", name);
  const [picture, path] = [svg("svg"), svg("path")];
  picture.setAttribute("viewBox", `0 -1 ${BARS} 2`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.append(path);
  const element = h(
    "div.waveform",
    { "aria-hidden": "true" },
    picture,
    h("i.before"),
    h("i.after"),
    h("i.head"),
  );
  let seconds = 1;
  const set = (name, second) => element.style.setProperty(name, `${(100 * second) / seconds}%`);
  element.draw = (buffer) => {
    seconds = buffer?.duration ?? 1;
    path.setAttribute("d", buffer ? bars(buffer.getChannelData(0)) : "");
  };
  element.mark = (start = 0, end = seconds) => [set("--start", start), set("--end", end)];
  element.move = (second) => set("--head", second ?? -seconds);
  return element;
}

function bars(samples) {
  const peaks = new Float32Array(BARS);
  for (let at = 0; at < samples.length; at++) {
    const bar = Math.floor((at * BARS) / samples.length);
    peaks[bar] = Math.max(peaks[bar], Math.abs(samples[at]));
  }
  const top = Math.max(...peaks, 0.1);
  const bar = (peak, at) => {
    const height = Math.max((0.92 * peak) / top, 0.02);
    return `M${at + 0.15} ${-height}h.7v${2 * height}h-.7z`;
  };
  return Array.from(peaks, bar).join("");
}

// A player for speech that the server has made.
export function player(label) {
  const audio = h("audio", { controls: true, "aria-label": label });
  audio.take = (blob) => {
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(blob);
  };
  return audio;
}
