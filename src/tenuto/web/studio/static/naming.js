// Beginning a dataset.

import { card, field, form, h, hint, problems, row, select } from "./dom.js";
import { post } from "./server.js";

const LANGUAGES =
  "en-us en-gb ar ca cs cy da de el es fa fi fr hi hu is it ka kk lb lv ml ne nl no pl pt pt-br ro ru sk sl sr sv sw tr uk vi zh-cn".split(
    " ",
  );
const names = new Intl.DisplayNames("en", { type: "language", languageDisplay: "standard" });

function nameOf(code) {
  try {
    return names.of(code);
  } catch {
    return code; // One of espeak-ng's own codes.
  }
}

export function languages(value, onchange) {
  const options = [...new Set([...LANGUAGES, value])].map((code) => [
    code,
    code ? nameOf(code) : "(choose)",
  ]);
  return select(
    options.sort((a, b) => a[1].localeCompare(b[1])),
    value,
    onchange,
  );
}

export function freeName(wanted, paths) {
  const taken = new Set(paths.map((path) => path.split("/").pop()));
  let name = wanted;
  for (let number = 2; taken.has(name); number++) name = `${wanted}-${number}`;
  return name;
}

export function newDataset(page) {
  const name = h("input", {
    value: freeName("my-voice", page.datasets),
    required: true,
    maxLength: 60,
  });
  const language = languages("en-us");
  const problem = problems();
  const begin = h("button.primary", {}, "Begin");
  const create = async () => {
    const made = await post("datasets", {}, { name: name.value.trim(), language: language.value });
    page.choose("dataset", made, "record");
  };
  return card(
    "Make a voice of your own",
    hint(
      "Read aloud for about ten minutes, or bring recordings. Tenuto then teaches a published voice to sound like you. Your speech stays on this computer.",
    ),
    form(
      () => problem.during(create, begin),
      row(field("Name", name), field("Language", language), begin),
    ),
    problem,
  );
}
