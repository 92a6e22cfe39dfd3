// Takes on their way to the disk. One that cannot be saved stays here, whichever step is shown.

import { button, counted, fill, h, hint, row } from "./dom.js";
import { GONE, post } from "./server.js";

const unsaved = new Set();
let queue = Promise.resolve();
let shown = "";

// `take` has dataset, name, text, speaker, wav, the `earlier` takes of its sentence, and onchange.
export function save(take) {
  unsaved.add(take);
  queue = queue.then(() => send(take));
}

async function send(take) {
  if (!unsaved.has(take)) return;
  const { dataset, name, text, speaker, earlier } = take;
  try {
    const replaces = earlier.map((each) => each.name);
    take.faults = (await post("take", { dataset, name, text, speaker, replaces }, take.wav)).faults;
    take.error = null;
    for (const each of [take, ...earlier]) unsaved.delete(each);
  } catch (error) {
    take.error = error.message;
    if (error.message === GONE) setTimeout(() => unsaved.has(take) && save(take), 3000);
  }
  showUnsaved();
  take.onchange();
}

function showUnsaved() {
  const failed = [...unsaved].filter((take) => take.error);
  const now = JSON.stringify(failed.map((take) => [take.name, take.error]));
  if (now === shown) return;
  shown = now;
  const section = h(
    "section.card.warning",
    { role: "alert" },
    h("h2", {}, `${counted(failed.length, "take")} not saved yet`),
    hint("Keep this page open until each is saved or downloaded."),
    h("ul.list", {}, failed.map(item)),
  );
  fill(document.getElementById("unsaved"), failed.length > 0 && section);
}

function item(take) {
  take.url ??= URL.createObjectURL(take.wav);
  const discard = () => {
    unsaved.delete(take);
    showUnsaved();
  };
  const download = h("a.button", { href: take.url, download: `${take.name}.wav` }, "Download");
  const actions = row(
    button("Save again", () => save(take)),
    download,
    button("Discard", discard),
  );
  return h(
    "li",
    {},
    h("div.grow", {}, h("q", { dir: "auto" }, take.text), hint(take.error)),
    actions,
  );
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
