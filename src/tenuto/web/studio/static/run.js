// A run: its progress, its newest sample, and stopping and resuming it.

import { card, field, fill, h, hint, link, log, problems, row, select, write } from "./dom.js";
import { address, isBusy, post, watch } from "./server.js";

export function runChoice(page) {
  const list = select(
    page.runs.map((name) => [name]),
    page.run,
    () => page.choose("run", list.value),
  );
  return field("Run", list);
}

function inWords(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} seconds`;
  return minutes < 120 ? `${minutes} minutes` : `${(minutes / 60).toFixed(1)} hours`;
}

export function runCard(page) {
  const query = { run: page.run };
  const [problem, failure, lines] = [problems(), problems(), log()];
  const [headline, detail, sample] = [h("p.headline", { role: "status" }), hint(), h("div")];
  const bar = h("progress", { max: 1, "aria-label": "Progress of the run" });
  const more = h("input", { type: "number", min: 0.1, max: 10000, step: "any", value: 15 });
  const resume = (minutes) =>
    post("run/resume", { ...query, dataset: page.dataset }, { minutes }).then(look);
  let isRunning = false,
    step = 0,
    shownStep;
  const toggle = problem.button("Stop", () =>
    isRunning ? post("run/stop", query).then(look) : resume(null),
  );
  const longer = row(
    field("More minutes", more),
    problem.button("Train on", () => resume(more.valueAsNumber || 0)),
  );
  const onward = link("Listen to it", "listen");
  bar.hidden = toggle.hidden = longer.hidden = onward.hidden = true;

  function show(run) {
    const left = run.seconds_left;
    isRunning = isBusy(run);
    // While it saves or is judged, only the log tells its step, and that lags.
    step = isRunning && run.detail ? Math.max(step, run.step) : run.step;
    write(headline, run.headline);
    const progress =
      left !== null && `Step ${step.toLocaleString("en")}, about ${inWords(left)} left.`;
    const closing = run.status === "running" && "It goes on if you close this page or the studio.";
    const doing = run.status !== "failed" && run.detail.replace(/[^.]$/, "$&.");
    write(detail, [progress, doing, closing].filter(Boolean).join(" "));
    write(failure, run.status === "failed" ? run.detail : "");
    if (left === null) bar.removeAttribute("value");
    else bar.value = run.seconds / (run.seconds + left || 1);
    bar.hidden = !isRunning;
    write(toggle, isRunning ? "Stop" : "Resume");
    toggle.ariaDisabled = run.status === "stopping";
    toggle.hidden = run.status === "finished";
    longer.hidden = !toggle.hidden;
    onward.hidden = !run.has_voice;
    lines.show(run.log);
    const isHeard =
      sample.contains(document.activeElement) ||
      [...sample.querySelectorAll("audio")].some((audio) => !audio.paused);
    if (run.sample && run.sample.step !== shownStep && !isHeard) showSample(run.sample);
  }

  function showSample({ step, text }) {
    shownStep = step;
    const figure = (label, step) =>
      h(
        "figure",
        {},
        h("figcaption", {}, label),
        h("audio", {
          controls: true,
          preload: "none",
          src: address("run/sample", { ...query, step }),
          "aria-label": label,
        }),
      );
    const voice = figure(
      step ? `The voice at step ${step.toLocaleString("en")}` : "The voice before training",
      step,
    );
    fill(
      sample,
      h("h3", {}, "Newest sample"),
      h("p", {}, h("q", { dir: "auto" }, text)),
      h("div.pair", {}, voice, figure("Your recording")),
    );
  }

  const look = watch("run", query, show, problem, page.signal);
  return card(
    "Training",
    row(runChoice(page)),
    headline,
    bar,
    detail,
    failure,
    row(toggle, longer, onward),
    problem,
    sample,
    lines,
  );
}
