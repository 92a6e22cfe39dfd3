// Step 3: choosing a base, and starting a run.

import { card, field, fill, form, h, hint, problems, row } from "./dom.js";
import { freeName } from "./naming.js";
import { runCard } from "./run.js";
import { get, post } from "./server.js";
import { decoded, play } from "./sound.js";

const MODELS = {
  piper: {
    title: "Piper",
    minutes: 15,
    text: "Small and fast. For Home Assistant and a Raspberry Pi.",
  },
  kokoro: { title: "Kokoro", minutes: 30, text: "Cleaner, but five times as large and as slow." },
  trial: {
    title: "Quick trial",
    minutes: 1,
    text: "A tiny model, to try every step. It makes only noise.",
  },
};

export async function train(page) {
  return [page.run && runCard(page), page.dataset && (await newRun(page))];
}

async function newRun(page) {
  const query = { dataset: page.dataset };
  const amount = await get("amount", query);
  const [problem, bases] = [problems(), h("div")];
  const stem =
    page.dataset
      .split("/")
      .pop()
      .replace(/^\W+|\.\w+$/g, "") || "my-voice";
  const name = h("input", { value: freeName(stem, page.runs), required: true, maxLength: 60 });
  const minutes = h("input", { type: "number", min: 0.1, max: 10000, step: "any", required: true });
  const start = h("button.primary", {}, "Start training");

  function choose(model) {
    minutes.value = MODELS[model].minutes;
    fill(bases, model !== "trial" && baseList(model, query));
  }

  const models = Object.entries(MODELS).map(([model, { title, text }]) =>
    option(
      { name: "model", value: model, checked: model === "piper", onchange: () => choose(model) },
      title,
      text,
    ),
  );
  async function begin() {
    const chosen = new FormData(element);
    const base = chosen.get("base") ?? chosen.get("model");
    page.choose(
      "run",
      await post("runs", query, { name: name.value.trim(), base, minutes: minutes.valueAsNumber }),
    );
    scrollTo(0, 0);
  }
  const isLittle = amount.minutes < amount.enough_minutes;
  const element = form(
    () => problem.during(begin, start),
    h("fieldset", {}, h("legend", {}, "Model"), h("div.options", {}, models)),
    bases,
    isLittle &&
      h(
        "p.doubt",
        {},
        `The dataset has ${amount.minutes.toFixed(1)} minutes of speech. A good voice needs ${amount.enough_minutes} or more.`,
      ),
    row(field("Name of the run", name), field("Minutes", minutes), start),
    problem,
  );
  choose("piper");
  return card(page.run ? "Train another voice" : "Train a voice", element);
}

function option(properties, title, ...lines) {
  const words = h(
    "span.grow",
    {},
    h("b", {}, title),
    lines.map((line) => h("span.hint", {}, line)),
  );
  return h("label.option", {}, h("input", { type: "radio", ...properties }), words);
}

function baseList(model, query) {
  const [problem, list] = [problems(), h("ul.list.bases")];
  const waiting = hint("Fetching the bases and their licences…");
  const auto = { name: "base", value: "auto", checked: true };
  if (model === "piper")
    list.append(
      h(
        "li",
        {},
        option(
          auto,
          "The nearest to your voice",
          "Tenuto hears the bases with the freest licence, and takes one.",
        ),
      ),
    );

  function item({ source, terms, use, stated_at }) {
    const title = source.replace("piper:", "");
    let sound;
    const hear = problem.button("Hear", async () => {
      sound ??= await decoded(await get("base/sound", { ...query, source }));
      play(sound);
    });
    hear.ariaLabel = `Hear ${title}`;
    const choice = option(
      { name: "base", value: source, checked: model === "kokoro" },
      title,
      `Licence: ${terms}. ${use}`,
    );
    choice.title = `Stated at ${stated_at}`;
    return h("li", {}, choice, hear);
  }

  problem.during(async () => {
    const found = await get("bases", { ...query, model }).finally(() => waiting.remove());
    list.append(...found.map(item));
  });
  return h(
    "fieldset",
    {},
    h("legend", {}, "Base"),
    hint(
      "Your voice starts from this one, and keeps its licence. Hearing one may first download it.",
    ),
    list,
    waiting,
    problem,
  );
}
