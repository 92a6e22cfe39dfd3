// Step 4: comparing voices, mending words, and exporting.

import {
  card,
  empty,
  field,
  fill,
  form,
  h,
  hint,
  link,
  log,
  problems,
  row,
  select,
  write,
} from "./dom.js";
import { runChoice } from "./run.js";
import { address, get, isBusy, post, watch } from "./server.js";
import { decoded, play, player } from "./sound.js";

let typed = "The front door is open. Shall I lock it for you?";

export async function listen(page) {
  const toTrain = link("Go to Train", "train");
  if (!page.run) return empty("There is no voice yet", "Train one, and hear it here.", toTrain);
  const query = { run: page.run };
  const { voices, formats } = await get("voices", query);
  if (!voices.length) {
    return empty(
      "This run has no checkpoint yet",
      "The first comes after an eighth of its time, or when you stop it.",
      runChoice(page),
      toTrain,
    );
  }
  return [
    comparing(page, query, voices),
    h("div.pair", {}, await pronouncing(query, voices[0]), exporting(page, query, voices, formats)),
  ];
}

function comparing(page, query, voices) {
  const oninput = () => (typed = text.value);
  const text = h("textarea", {
    rows: 2,
    dir: "auto",
    value: typed,
    maxLength: page.limits.characters,
    oninput,
  });
  const speakers = voices.map((voice) => {
    const [problem, audio] = [problems(), player(voice.label)];
    const speak = problem.button(
      "Speak",
      async () => {
        audio.take(await post("say", query, { voice: voice.id, text: text.value }));
        audio.hidden = false;
        audio.play().catch(() => {}); // Another sound has taken its turn; its controls are there.
      },
      voice.is_chosen ? "primary" : "plain",
    );
    speak.ariaLabel = `Speak with ${voice.label}`;
    audio.hidden = true;
    return h("li", {}, h("b.grow", {}, voice.label), audio, speak, problem);
  });
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    speakers[0].querySelector("button").click();
  };
  const label = `Type anything (up to ${page.limits.characters.toLocaleString("en")} characters)`;
  return card(
    "Listen and compare",
    row(runChoice(page)),
    field(label, text),
    h("ul.list", {}, speakers),
  );
}

async function pronouncing(query, voice) {
  const [problem, list] = [problems(), h("ul.list")];
  const word = h("input", { required: true, maxLength: 100, placeholder: "SQL" });
  const spoken = h("input", { required: true, maxLength: 100, placeholder: "sequel" });
  const submit = h("button", {}, "Save and hear");
  const hear = async (text) =>
    void play(await decoded(await post("say", query, { voice: voice.id, text })));

  async function show() {
    const item = ([text, sound]) => {
      const remove = problem.button("Remove", () =>
        post("words", query, { word: text })
          .then(show)
          .then(() => word.focus()),
      );
      const again = problem.button("Hear", () => hear(text));
      remove.ariaDescription = again.ariaDescription = text;
      return h("li", {}, h("span.grow", {}, h("b", {}, text), ` as ${sound}`), again, remove);
    };
    const words = await get("words", query);
    fill(
      list,
      words.slice(-100).reverse().map(item),
      words.length > 100 && h("li", {}, hint("The others are in words.txt.")),
    );
  }

  async function save() {
    const text = word.value;
    await post("words", query, { word: text, spoken: spoken.value });
    word.value = spoken.value = "";
    await show();
    await hear(text);
  }

  await problem.during(show);
  return card(
    "Fix a pronunciation",
    hint("Spell the word as it sounds, or give its phonemes, as in [[sˈiːkwəl]]."),
    form(
      () => problem.during(save, submit),
      row(field("Word", word), field("Sounds like", spoken), submit),
    ),
    problem,
    list,
  );
}

function exporting(page, query, voices, formats) {
  let isAsked = false;
  const [problem, failure, lines] = [problems(), problems(), log()];
  const [steps, status, warnings] = [h("ul.bullets"), h("p", { role: "status" }), h("div")];
  const bar = h("progress", { hidden: true, "aria-label": "Progress of the export" });
  const voice = select(
    voices.filter(({ id }) => id !== "base").map(({ id, label }) => [id, label]),
  );
  const format = select(
    formats.map(({ name, title }) => [name, title]),
    null,
    showSteps,
  );
  const archive = h("a", { href: address("export/archive", query), download: "", hidden: true });
  const start = problem.button(
    "Export and download",
    async () => {
      await post("export", query, { voice: voice.value, format: format.value });
      isAsked = true;
      await look();
    },
    "primary",
  );

  function showSteps() {
    fill(
      steps,
      formats[format.selectedIndex]?.steps.map((step) =>
        h(
          "li",
          {},
          step.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part)),
        ),
      ),
    );
  }

  function show(job) {
    const isDone = job.status === "done";
    bar.hidden = !isBusy(job);
    archive.hidden = !isDone;
    write(status, isBusy(job) ? "Exporting, and checking the export against the model…" : "");
    write(failure, job.status === "failed" ? job.message : "");
    if (isDone)
      write(
        archive,
        `The last export: ${job.result.name}, ${(job.result.bytes / 2 ** 20).toFixed(0)} MB`,
      );
    const warned = job.log.filter((line) => line.startsWith("Warning: "));
    fill(
      warnings,
      warned.map((line) => h("p.doubt", {}, line.replace("Warning: ", ""))),
    );
    lines.show(job.log);
    if (isDone && isAsked) archive.click();
    isAsked &&= isBusy(job);
  }

  showSteps();
  const look = watch("export", query, show, problem, page.signal);
  return card(
    "Take it away",
    row(field("Checkpoint", voice), field("For", format)),
    steps,
    row(start, archive),
    status,
    bar,
    failure,
    problem,
    warnings,
    lines,
  );
}
