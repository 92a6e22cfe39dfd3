// Step 1: the recorder, the amount so far, and importing.

import { card, counted, field, fill, h, hint, link, problems, select } from "./dom.js";
import { importing } from "./importing.js";
import { languages } from "./naming.js";
import { recorder } from "./recorder.js";
import { get, post } from "./server.js";

export async function record(page) {
  const query = { dataset: page.dataset };
  const problem = problems();
  // A manifest in a code page can be read only once its language is chosen here.
  const unread = (error) => ({ speakers: [], fault: error.message });
  const [code, first] = await Promise.all([
    get("language", query),
    get("amount", query).catch(unread),
  ]);
  const amount = h("div");
  const speakers = first.speakers.length > 1 && select(first.speakers.map((name) => [name]));
  const speaker = () => speakers.value;
  const count = () => get("amount", query).then(show, (error) => fill(problem, error.message));

  function show({ clips, minutes, enough_minutes, missing }) {
    fill(
      amount,
      h("p.figure", {}, h("b", {}, minutes.toFixed(1)), ` minutes in ${counted(clips, "clip")}`),
      h("progress", {
        value: minutes,
        max: enough_minutes,
        "aria-label": `Of the ${enough_minutes} minutes that a voice needs`,
      }),
      missing.length
        ? [
            h("h3", {}, "Still missing"),
            h(
              "ul.bullets",
              {},
              missing.map((line) => h("li", {}, line)),
            ),
          ]
        : hint("That is enough to train a voice. More makes it better."),
      clips > 0 && h("p", {}, link("Review the clips", "review")),
    );
  }
  if (first.fault) fill(problem, first.fault);
  else show(first);

  const language = languages(first.lacks_language ? "" : code, () =>
    problem.during(async () => {
      await post("language", query, { language: language.value });
      booth.reload();
      await count();
    }),
  );
  const booth = recorder(page, () => language.value, speaker, count);
  const soFar = card(
    "So far",
    amount,
    field("Language", language),
    speakers && field("Speaker of new clips", speakers),
    problem,
  );
  return h("div.columns", {}, booth, soFar, importing(page, speaker, count));
}
