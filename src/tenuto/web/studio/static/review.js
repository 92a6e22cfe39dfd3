// Step 2: every clip, a page at a time.

import { clipItem } from "./clip.js";
import {
  button,
  card,
  counted,
  empty,
  field,
  fill,
  h,
  hint,
  link,
  problems,
  row,
  select,
  write,
} from "./dom.js";
import { get, isBusy, post, watch } from "./server.js";

const PAGE = 20;
const KINDS = {
  "All clips": (clip) => clip.place === "in",
  Doubtful: (clip) => clip.place === "in" && clip.doubts.length > 0,
  "Left out": (clip) => clip.place !== "in",
};

export async function review(page) {
  const query = { dataset: page.dataset };
  let found = await get("clips", query),
    first = 0,
    wasBusy = false,
    isTouched = false,
    isFirstLook = true;
  if (!found.clips.length) {
    return empty(
      "There are no clips yet",
      "They appear here as you record or import them.",
      link("Go to Record", "record"),
    );
  }
  const [problem, failure] = [problems(), problems()];
  const [list, summary, range] = [
    h("ol.clips"),
    h("span.hint"),
    h("span.hint", { role: "status" }),
  ];
  const [news, checking] = [
    h("span.hint.grow", { role: "status" }),
    h("span.hint", { role: "status" }),
  ];
  const asides = h("p.doubt");
  const search = h("input", { type: "search", oninput: () => turn(0) });
  const kind = select(
    Object.keys(KINDS).map((name) => [name]),
    null,
    () => turn(0),
  );
  const undo = problem.button("Undo", takeBack);
  const refresh = button("Show what was found", () => [
    (refresh.hidden = true),
    problem.during(reload),
    search.focus(),
  ]);
  const flip = (by, control) => () => {
    if (control().ariaDisabled === "true") return;
    turn(first + by);
    list.querySelector("button")?.focus();
  };
  const previous = button(
    "Previous",
    flip(-PAGE, () => previous),
  );
  const next = button(
    "Next",
    flip(PAGE, () => next),
  );
  refresh.hidden = true;
  undo.setAttribute("aria-keyshortcuts", "Control+Z");

  // One change at a time, so that each finds its clip as the last one left it.
  let queue = Promise.resolve();
  function change(label, work) {
    const done = queue.then(work).then(() => noteChange(label));
    queue = done.catch(() => {}); // The clip shows its own fault.
    return done;
  }

  function noteChange(label) {
    found.undo = label;
    showCounts();
  }

  function showCounts() {
    const counts = Object.values(KINDS).map((holds) => found.clips.filter(holds).length);
    Object.keys(KINDS).forEach((name, at) =>
      write(kind.options[at], `${name} (${counts[at].toLocaleString("en")})`),
    );
    const seconds = found.clips.reduce(
      (sum, clip) => sum + (clip.place === "in" ? clip.seconds : 0),
      0,
    );
    write(summary, `${counted(counts[0], "clip")}, ${(seconds / 60).toFixed(1)} minutes`);
    const aside = found.clips.filter((clip) => clip.place === "set-aside").length;
    write(asides, aside ? `The import set ${counted(aside, "clip")} aside: see "Left out".` : "");
    undo.ariaDisabled = !found.undo;
    write(news, found.undo ? `Last change: ${found.undo}` : "Nothing to undo.");
  }

  function turn(to) {
    const words = search.value.trim().toLowerCase();
    const fits = (clip) =>
      KINDS[kind.value](clip) && `${clip.name} ${clip.text}`.toLowerCase().includes(words);
    const clips = found.clips.filter(fits);
    first = Math.max(Math.min(to, Math.floor((clips.length - 1) / PAGE) * PAGE), 0);
    const shown = clips.slice(first, first + PAGE);
    fill(
      list,
      shown.map((clip) => clipItem(clip, query, change)),
    );
    write(
      range,
      clips.length
        ? `${first + 1} to ${first + shown.length} of ${clips.length.toLocaleString("en")}`
        : "No clip fits.",
    );
    previous.ariaDisabled = first === 0;
    next.ariaDisabled = first + PAGE >= clips.length;
    previous.hidden = next.hidden = clips.length <= PAGE;
    showCounts();
  }

  async function reload() {
    found = await get("clips", query);
    isTouched = false;
    turn(first);
  }

  async function takeBack() {
    await queue;
    if (!found.undo) return;
    const label = await post("undo", query).finally(reload);
    write(news, `Undone: ${label}`);
  }

  const check = (transcripts) =>
    post("check", { ...query, transcripts }).then(() => [(wasBusy = true), look()]);
  const hearAll = problem.button("Compare texts with Whisper", () => check(true));

  function showCheck(job) {
    const isDue = isFirstLook && !found.is_checked && found.amount.clips > 0;
    const hasEnded = wasBusy && !isBusy(job);
    [isFirstLook, wasBusy] = [false, isBusy(job)];
    if (!isBusy(job) && isDue) return problem.during(() => check(false));
    write(checking, isBusy(job) ? `Checking the clips… ${job.doing.match(/\d+%$/) ?? ""}` : "");
    write(failure, job.status === "failed" ? `The clips could not be checked. ${job.message}` : "");
    hearAll.hidden = isBusy(job);
    // The list does not move under the hands of someone who is working on it.
    if (hasEnded && job.status === "done" && isTouched) refresh.hidden = false;
    else if (hasEnded && job.status === "done") problem.during(reload);
  }

  list.addEventListener("focusin", () => (isTouched = true));
  const onkey = (event) => {
    const isEditing = event.target.isEdited?.() ?? event.target.matches("input[type=search]");
    if (event.key !== "z" || !(event.ctrlKey || event.metaKey) || isEditing) return;
    event.preventDefault();
    undo.focus();
    undo.click();
  };
  addEventListener("keydown", onkey, { signal: page.signal });
  turn(0);
  const look = watch("check", query, showCheck, problem, page.signal);
  return card(
    ["Review", summary],
    hint("Doubtful clips come first. A text should say exactly what is spoken. Enter saves it."),
    h("div.row.filters", {}, field("Search", search), field("Show", kind), hearAll),
    asides,
    failure,
    h("div.toolbar", {}, row(undo, news, checking, refresh), problem),
    list,
    h("div.row.spread", {}, row(previous, next, range), link("Go on to Train", "train")),
  );
}
