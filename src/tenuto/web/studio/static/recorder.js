// One sentence at a time: record, hear, again, next.

import {
  button,
  card,
  field,
  fill,
  h,
  hint,
  isTyping,
  problems,
  row,
  select,
  write,
} from "./dom.js";
import { Microphone, microphones } from "./microphone.js";
import { get, newName, post } from "./server.js";
import { decoded, play, stopSound, waveform } from "./sound.js";
import { save } from "./takes.js";

const LONGEST_SECONDS = 28;

export function recorder(page, language, speaker, onsaved) {
  const query = { dataset: page.dataset };
  let sentences = [],
    at = 0,
    microphone,
    state = "idle",
    ending,
    device;

  const problem = problems();
  const prompt = h("p.prompt", { dir: "auto", "aria-live": "polite" });
  const position = h("span.hint");
  const verdict = h("div.verdict", { role: "status" });
  const wave = waveform();
  const meter = h("meter", {
    min: -60,
    max: 0,
    value: -60,
    high: -2,
    optimum: -20,
    "aria-label": "Level of the microphone",
  });
  const level = h("span.hint.level");
  const test = button(
    "Test the level",
    () => state === "idle" && problem.during(() => open().then(() => keys.r.focus())),
  );
  const devices = h("div");
  const keyed = (label, key, action, kind) => {
    const control = button(
      [h("span", {}, label), h("kbd", { "aria-hidden": "true" }, key)],
      action,
      kind,
    );
    control.setAttribute("aria-keyshortcuts", key);
    return control;
  };
  const keys = {
    r: keyed("Record", "R", toggle, "record"),
    h: keyed("Hear", "H", hear),
    b: keyed("Back", "B", () => move(-1)),
    n: keyed("Next", "N", () => move(1)),
  };
  const booth = h(
    "div",
    { hidden: true },
    wave,
    h("div.row.meter", {}, meter, level, test),
    row(Object.values(keys)),
    verdict,
  );
  const current = () => sentences[at]?.takes.at(-1);

  async function load() {
    write(prompt, "Choosing sentences…");
    const found = await get("prompts", query).finally(() => write(prompt, ""));
    [sentences, at] = [(found ?? []).map((text) => ({ text, takes: [] })), 0];
    booth.hidden = !sentences.length;
    options.open ||= !sentences.length;
    const lack = found ? "You have read every sentence." : "Tenuto has only English sentences.";
    if (!sentences.length) write(prompt, `${lack} Choose a text to read, such as a book.`);
    show();
  }

  function show() {
    const [take, isIdle] = [current(), state === "idle"];
    write(position, sentences.length ? `Sentence ${at + 1} of ${sentences.length}` : "");
    if (!sentences.length) return;
    write(prompt, sentences[at].text);
    prompt.lang = language();
    write(keys.r.firstChild, state === "recording" ? "Stop" : take ? "Again" : "Record");
    keys.r.ariaBusy = state === "opening" || state === "stopping" || null;
    element.classList.toggle("live", state === "recording");
    keys.h.ariaDisabled = !take || !isIdle;
    keys.b.ariaDisabled = at === 0 || !isIdle;
    wave.draw(isIdle ? take?.buffer : null);
    fill(
      verdict,
      isIdle
        ? judgement(take)
        : hint(
            {
              opening: "Opening the microphone…",
              recording: "Recording. Speak now.",
              stopping: "Saving…",
            }[state],
          ),
    );
  }

  function judgement(take) {
    if (!take) return hint("Press R, read the sentence, and press R again.");
    if (take.error) return h("p.problem", {}, `Not saved. ${take.error}`);
    if (!take.faults) return hint("Saving…");
    const faults = Object.values(take.faults).join(" ");
    return faults
      ? h("p.doubt", {}, `Saved, but better record it again. ${faults}`)
      : h("p.good", {}, "Saved. It sounds clean.");
  }

  function enter(next) {
    state = next;
    show();
  }

  async function open() {
    enter("opening");
    microphone?.close();
    microphone = null;
    try {
      microphone = await Microphone.open(device);
    } finally {
      enter("idle");
    }
    if (page.signal.aborted) return release();
    microphone.track.onended = async () => {
      await release();
      write(problem, "The microphone was unplugged. Plug it in, and record the sentence again.");
    };
    if (microphone.isProcessed)
      write(
        problem,
        "This browser insists on processing the sound, which the voice would learn. Try another.",
      );
    const found = (await microphones()).map((each) => [each.deviceId, each.label]);
    if (devices.contains(document.activeElement)) return;
    const list = select(found, microphone.settings.deviceId, async () => {
      await stop();
      device = list.value;
      problem.during(open);
    });
    fill(devices, field("Microphone", list));
  }

  function toggle() {
    if (state === "recording") return stop();
    if (state !== "idle" || !sentences.length) return;
    problem.during(async () => {
      stopSound();
      if (!microphone) await open();
      microphone?.start();
      if (microphone) enter("recording");
    });
  }

  function stop() {
    if (state === "recording") ending = finish();
    return ending;
  }

  async function finish() {
    const { text, takes } = sentences[at];
    enter("stopping");
    const wav = await microphone.stop();
    const take = {
      ...query,
      name: `take-${newName()}`,
      text,
      speaker: speaker(),
      wav,
      earlier: takes.slice(-20),
    };
    take.onchange = () => {
      if (take === current()) show();
      if (take.faults && !page.signal.aborted) onsaved();
    };
    takes.push(take);
    save(take);
    take.buffer = await decoded(wav).catch(() => null); // The server says what is wrong with it.
    enter("idle");
  }

  async function release() {
    await stop();
    microphone?.close();
    microphone = null;
  }

  function hear() {
    if (state === "idle" && current()?.buffer) play(current().buffer, { onmove: wave.move });
  }

  async function move(by) {
    await stop();
    stopSound();
    if (at + by === sentences.length) return problem.during(load);
    at = Math.max(at + by, 0);
    show();
  }

  const ticking = setInterval(() => {
    const decibels = Math.max(microphone?.level() ?? -60, meter.value - 3, -60);
    meter.value = decibels;
    write(level, microphone ? `${decibels.toFixed(0)} dB` : "");
    test.hidden = Boolean(microphone);
    if (state === "recording" && microphone.seconds > LONGEST_SECONDS) stop();
  }, 80);
  page.signal.addEventListener("abort", () => [clearInterval(ticking), release()]);
  const onkey = (event) => {
    if (isTyping(event) || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    const isFree = event.key === " " && event.target.matches("body, main");
    const control = keys[isFree ? "r" : event.key.toLowerCase()];
    if (!control || booth.hidden) return;
    event.preventDefault();
    control.click();
  };
  addEventListener("keydown", onkey, { signal: page.signal });
  addEventListener("beforeunload", (event) => state !== "idle" && event.preventDefault(), {
    signal: page.signal,
  });

  const text = h("input", { type: "file", accept: ".txt,.md,text/plain" });
  text.onchange = () =>
    problem.during(async () => {
      await stop();
      if (text.files.length) await post("reading", query, text.files[0]).then(load);
    });
  const options = h(
    "details",
    {},
    h("summary", {}, "Microphone and sentences"),
    devices,
    field("Read from a text of your own (up to 20 MB)", text),
  );
  const element = card(["Read aloud", position], prompt, booth, problem, options);
  element.reload = async () => {
    await stop();
    write(problem, "");
    await load().catch((error) => write(problem, error.message));
  };
  element.reload();
  return element;
}
