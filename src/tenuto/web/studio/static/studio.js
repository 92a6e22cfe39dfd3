// The frame of the page: which dataset and run are chosen, and which step is shown.

import { button, empty, field, fill, h, link, select } from "./dom.js";
import { listen } from "./listen.js";
import { newDataset } from "./naming.js";
import { record } from "./record.js";
import { review } from "./review.js";
import { get } from "./server.js";
import { stopSound } from "./sound.js";
import { train } from "./train.js";

const STEPS = { record, review, train, listen, new: newDataset };
const place = document.getElementById("step");
let leaving = new AbortController();

function chosen(contents, kind) {
  const names = contents[`${kind}s`];
  const kept = sessionStorage.getItem(kind) ?? localStorage.getItem(`${contents.folder} ${kind}`);
  return names.includes(kept) ? kept : names[0];
}

async function show() {
  leaving.abort();
  stopSound();
  const { signal } = (leaving = new AbortController());
  const name = Object.hasOwn(STEPS, location.hash.slice(1)) ? location.hash.slice(1) : "record";
  for (const step of document.querySelectorAll("nav a")) {
    step.ariaCurrent = step.hash === `#${name}` ? "step" : null;
  }
  place.ariaBusy = true;
  let content;
  try {
    content = await contentOf(name, signal);
  } catch (error) {
    const problem = h("p.problem", { role: "alert" }, error.message);
    content = h(
      "section.card",
      {},
      h("h2", {}, "This step cannot be shown"),
      problem,
      button("Try again", show),
    );
  }
  if (signal.aborted) return;
  const hadFocus =
    place.contains(document.activeElement) || document.activeElement.matches("nav a");
  fill(place, content).ariaBusy = null;
  if (hadFocus) place.parentElement.focus({ preventScroll: true });
}

async function contentOf(name, signal) {
  const contents = await get("contents");
  const choose = (kind, value, step = name === "new" ? "record" : name) => {
    sessionStorage.setItem(kind, value);
    localStorage.setItem(`${contents.folder} ${kind}`, value);
    if (step === name) show();
    else location.hash = step;
  };
  const page = {
    ...contents,
    dataset: chosen(contents, "dataset"),
    run: chosen(contents, "run"),
    choose,
    signal,
    show,
  };
  // A dataset that appears later must not take the place of the one in use.
  if (page.dataset) sessionStorage.setItem("dataset", page.dataset);
  showChoice(page);
  if (page.dataset || name === "listen" || (name === "train" && page.run)) return STEPS[name](page);
  if (name === "record" || name === "new") return newDataset(page);
  return empty(
    "There is no dataset yet",
    "Record or import some speech first.",
    link("Go to Record", "record"),
  );
}

function showChoice(page) {
  const choice = document.getElementById("choice");
  const hadFocus = choice.contains(document.activeElement);
  const options = page.datasets.map((name) => [
    name,
    name === "." ? page.folder.split(/[\\/]/).pop() : name,
  ]);
  const list = select(options, page.dataset, () => page.choose("dataset", list.value));
  fill(choice, page.dataset && [field("Dataset", list), h("a.button", { href: "#new" }, "New")]);
  if (hadFocus) list.focus();
  fill(document.getElementById("folder"), `Everything is kept in ${page.folder}`);
}

addEventListener("hashchange", show);
// A file that is dropped beside its place would replace the page.
for (const kind of ["dragover", "drop"]) {
  addEventListener(
    kind,
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
}
show();
