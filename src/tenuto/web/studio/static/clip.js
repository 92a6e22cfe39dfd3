// One clip of the review: play, correct, trim, leave out.

import { button, field, fill, h, problems, row, write } from "./dom.js";
import { get, post } from "./server.js";
import { decoded, play, stopSound, waveform } from "./sound.js";

export function clipItem(clip, query, change) {
  let buffer,
    span = {},
    isPlaying = false;
  const [problem, wave] = [problems(), waveform()];
  const [title, doubts, trimming] = [h("p.name"), h("div"), h("div.trimming")];
  const text = h("textarea", { rows: 2, maxLength: 2000, dir: "auto", value: clip.text });
  const named = (control) => Object.assign(control, { ariaDescription: clip.name });
  const playing = named(button("Play", toggle));
  const trim = named(
    button("Trim", () => (trimming.firstChild ? closeTrimming() : openTrimming())),
  );
  const leave = named(button("Leave out", leaveOrReturn));
  const element = h(
    "li",
    {},
    h("div", {}, title, wave, trimming),
    h("div", {}, text, doubts, problem, row(playing, trim, leave)),
  );
  const ask = (path, body) => post(`clip/${path}`, { ...query, id: clip.id }, body);

  function edit(label, work) {
    write(problem, "");
    change(`${label} ${clip.name}`, work).then(show, (error) => write(problem, error.message));
  }

  function show() {
    const isIn = clip.place === "in";
    const facts = [
      clip.seconds && `${clip.seconds.toFixed(1)} s`,
      clip.speaker,
      { "left-out": "left out", "set-aside": "set aside" }[clip.place],
    ];
    fill(
      title,
      h("b", {}, clip.name),
      facts.filter(Boolean).map((fact) => ` · ${fact}`),
    );
    const cost = clip.is_unusable && h("p.problem", {}, "Training will skip this clip.");
    fill(
      doubts,
      clip.doubts.map((doubt) => h("p.doubt", {}, doubt)),
      cost,
    );
    text.ariaLabel = `Text of ${clip.name}`;
    text.readOnly = trim.hidden = !isIn;
    write(leave, isIn ? "Leave out" : "Put back");
    element.classList.toggle("out", !isIn);
  }

  async function load() {
    try {
      buffer = await decoded(await get("clip/sound", { ...query, id: clip.id }));
    } catch (error) {
      buffer = null;
      if (!clip.is_unusable) write(problem, error.message);
    }
    wave.draw(buffer);
    playing.ariaDisabled = trim.ariaDisabled = !buffer;
  }

  async function toggle() {
    if (isPlaying) return stopSound();
    await loading;
    if (!buffer) return;
    isPlaying = true;
    write(playing, "Stop");
    await play(buffer, { ...span, onmove: wave.move });
    isPlaying = false;
    write(playing, "Play");
  }

  function leaveOrReturn() {
    const isIn = clip.place === "in";
    closeTrimming();
    edit(isIn ? "Leave out" : "Put back", async () => {
      const back = await ask(isIn ? "leave-out" : "put-back");
      Object.assign(clip, back ?? { place: "left-out" });
    });
  }

  async function openTrimming() {
    await loading;
    if (!buffer) return;
    const max = Math.ceil(100 * buffer.duration) / 100;
    const slider = (value) =>
      Object.assign(h("input", { type: "range", max, step: 0.01, oninput }), { value });
    const [start, end, kept] = [slider(0), slider(max), h("span.hint")];
    function oninput() {
      span = { start: Math.min(start.value, end.value), end: Math.max(start.value, end.value) };
      wave.mark(span.start, span.end);
      write(kept, `${span.start.toFixed(2)} to ${span.end.toFixed(2)} s`);
    }
    const apply = () =>
      edit("Trim", async () => {
        Object.assign(clip, await ask("trim", span));
        closeTrimming();
        trim.focus();
        await (loading = load());
      });
    const cancel = () => [closeTrimming(), trim.focus()];
    fill(
      trimming,
      field("Start", start),
      field("End", end),
      row(button("Keep this part", apply, "primary"), button("Cancel", cancel), kept),
    );
    trim.ariaExpanded = true;
    oninput();
    start.focus();
  }

  function closeTrimming() {
    span = {};
    fill(trimming);
    wave.mark();
    trim.ariaExpanded = false;
  }

  let sent = clip.text;
  text.isEdited = () => text.value !== sent;
  text.onblur = () => {
    if (!text.isEdited()) return;
    const typed = (sent = text.value);
    edit("Correct", async () => {
      try {
        Object.assign(clip, await ask("text", { text: typed }));
        if (text.value === typed) text.value = clip.text;
      } finally {
        if (sent === typed) sent = clip.text;
      }
    });
  };
  text.onkeydown = (event) => {
    if (event.key === "Escape") text.value = sent;
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    text.onblur();
  };
  wave.onclick = toggle;
  show();
  closeTrimming();
  let loading = load();
  return element;
}
