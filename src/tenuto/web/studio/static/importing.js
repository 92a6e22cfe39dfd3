// Dropping in recordings, and watching `prepare`.

import {
  button,
  card,
  counted,
  field,
  fill,
  h,
  hint,
  log,
  problems,
  row,
  select,
  write,
} from "./dom.js";
import { isBusy, newName, post, upload, watch } from "./server.js";

const SCRIPT = /\.(txt|text|md|srt|vtt)$/i;
const WHISPERS = [
  ["", "Best for this computer"],
  ["base", "Faster"],
  ["tiny", "Fastest, with most mistakes"],
];

export function importing(page, speaker, onchange) {
  const query = { dataset: page.dataset };
  let files = [],
    wasBusy = false;
  const problem = problems();
  const [failure, lines] = [problems(), log()];
  const [list, status] = [h("ul.list"), h("p", { role: "status" })];
  const bar = h("progress", { max: 1, hidden: true, "aria-label": "Progress of the import" });
  const whisper = select(WHISPERS);
  const picker = h("input", { type: "file", multiple: true, onchange: () => add(picker.files) });
  const zone = h(
    "div.drop",
    { ondrop: (event) => add(event.dataTransfer.files) },
    field("Drop recordings here, with their script if you have one", picker),
  );
  const start = problem.button("Import", send, "primary");
  const stop = problem.button("Stop importing", () => post("import/stop", query).then(look));
  const resume = problem.button("Try again", () => post("import/resume", query).then(look));
  const ready = row(field("Transcription", whisper), start);
  stop.hidden = resume.hidden = true;
  let isSending = false;

  function add(more) {
    files.push(...more);
    picker.value = "";
    showFiles();
  }

  function showFiles() {
    const remove = (file) => {
      files = files.filter((each) => each !== file);
      showFiles();
      picker.focus();
    };
    const kind = (file) =>
      SCRIPT.test(file.name) ? "script" : `${(file.size / 2 ** 20).toFixed(1)} MB`;
    const item = (file) =>
      h(
        "li",
        {},
        h("span.grow", {}, file.name),
        h("span.hint", {}, kind(file)),
        button("Remove", () => remove(file)),
      );
    fill(list, files.map(item));
    ready.hidden = !files.length;
  }

  async function send() {
    const batch = newName();
    const pathOf = (file) => `upload/${SCRIPT.test(file.name) ? "script" : "recording"}`;
    const large = files.find((file) => file.size > page.limits.bytes[`/api/${pathOf(file)}`]);
    if (large) throw new Error(`${large.name}: over the limit. Split it, or use the command line.`);
    isSending = true;
    try {
      for (const file of files) {
        write(status, `Copying ${file.name}`);
        bar.hidden = false;
        await upload(
          pathOf(file),
          { ...query, batch, name: file.name },
          file,
          (share) => (bar.value = share),
        );
      }
      await post("import", query, { batch, whisper: whisper.value || null, speaker: speaker() });
      [files, wasBusy] = [[], true];
      showFiles();
    } finally {
      isSending = false;
      look();
    }
  }

  function show(job) {
    if (isSending) return;
    const percent = job.doing.match(/(\d+)%$/);
    if (percent) bar.value = percent[1] / 100;
    else bar.removeAttribute("value");
    bar.hidden = stop.hidden = !isBusy(job);
    resume.hidden = job.status !== "failed" && job.status !== "stopped";
    const words = { running: job.doing, stopping: "Stopping", stopped: "The import was stopped." };
    if (job.status === "done")
      words.done = `Imported. Recordings have given ${counted(job.result.clips, "clip")} in all.`;
    write(status, words[job.status] ?? "");
    write(failure, job.status === "failed" ? job.message : "");
    lines.show(job.log);
    if (wasBusy && !isBusy(job)) onchange();
    wasBusy = isBusy(job);
  }

  showFiles();
  const look = watch("import", query, show, problem, page.signal);
  const limits = hint(
    "Any usual audio or video format, up to 4 GB each. A script is plain text or subtitles, up to 20 MB. Tenuto cuts the speech into clips, and writes their texts.",
  );
  return card(
    "Or import recordings",
    zone,
    limits,
    list,
    ready,
    status,
    bar,
    failure,
    problem,
    row(stop, resume),
    lines,
  );
}
