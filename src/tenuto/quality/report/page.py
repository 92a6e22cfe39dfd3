"""Putting the page together."""

from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import jinja2
import yaml
from pydantic import BaseModel

from tenuto.engine.storage.folder import best_step_of
from tenuto.errors import InputError
from tenuto.files import read_json_object, write_text
from tenuto.quality.assessment import stored_scorecard
from tenuto.quality.history import History, read_history
from tenuto.quality.recordings import kept_recordings
from tenuto.quality.report import charts
from tenuto.quality.report.paths import PathHider, texts_in
from tenuto.quality.report.samples import Gallery
from tenuto.quality.scorecard import Scorecard
from tenuto.quality.scores import LABELS, MEANINGS, Scores
from tenuto.quality.verdict import config_of, scorecard_of, verdict_on
from tenuto.terminal import clock_time
from tenuto.validation import validated

DATA_CHECK = "data_check.json"


class _Rollback(BaseModel):
    from_step: int
    to_step: int
    reason: str
    change: str


class _Summary(BaseModel):
    status: Literal["running", "finished", "interrupted", "failed"]
    step: int
    stop_reason: str | None
    seconds: float
    updates: dict[str, int]
    never_updated: list[str]
    skipped: int
    recoveries: list[_Rollback]
    set_aside: list[str]


class _DataCheck(BaseModel):
    clips: int
    held_out: int
    minutes: float
    kinds: list[tuple[str, str, int]]
    problems: list[dict[str, Any]]


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")


def write_report(run: Path) -> Path:
    if not (path := run / "summary.json").is_file():
        raise InputError(f"{run}: not a run, since it has no summary.json. Give train's --out.")
    summary = validated(_Summary, read_json_object(path), path)
    history = read_history(run)
    # Between checkpoints the metrics are ahead of the summary.
    history.last_step = summary.step = max(history.last_step, summary.step)
    config = config_of(run)
    best = best_step_of(run)
    labels = {0: "The base" if config.get("base") else "Untrained"}
    labels |= {best: f"Step {best:,} (best)"} if best else {}
    gallery = Gallery(run, labels, history.last_step, _unchanged_until(config, history))
    step = summary.step if best is None else best
    card = scorecard_of(run, step, history)
    checked, data = run / DATA_CHECK, None
    if checked.is_file():
        data = validated(_DataCheck, read_json_object(checked), checked)
    files = [str(each.get("file")) for each in data.problems] if data else []
    hidden = PathHider([*map(str, (run.absolute(), run.resolve())), *texts_in(config), *files])
    config = hidden(config)
    page = _template().render(
        name=run.resolve().name,
        summary=summary,
        duration=clock_time(summary.seconds),
        best=best,
        verdict=verdict_on(Path("RUN"), summary.model_dump(), config, card),
        tables=_tables(history, labels, step, stored_scorecard(run, step)),
        labels={name: label for name, (label, _) in LABELS.items()},
        samples=gallery.samples(kept_recordings(run)),
        pictures=gallery.pictures(),
        sections=charts.charts_of(history),
        history=history,
        frame=charts,
        across=partial(charts.across, last_step=history.last_step),
        data=data,
        meanings=MEANINGS,
        hidden=hidden,
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
    )
    # A file's name can hold bytes that are no text.
    write_text(run / "report.html", page.encode("utf-8", "backslashreplace").decode())
    return run / "report.html"


def _unchanged_until(config: dict[str, Any], history: History) -> int:
    """The last step at which the voice is still the base. VITS's early stages only prepare."""
    return history.stages.get("train", history.last_step) if config.get("model") == "vits" else 0


def _tables(
    history: History, labels: dict[int, str], step: int, evaluated: Scorecard | None
) -> dict[str, dict[str, Scores]]:
    """By caption: what `evaluate` found at `step`, and what training did."""
    tables = {}
    if evaluated:
        tables[f"As measured by tenuto evaluate. {evaluated.credits}"] = {
            "Recordings": evaluated.recordings or Scores(),
            labels.get(step, f"Step {step:,}"): evaluated.voice,
        }
    if cards := history.scorecards:
        last = cards[max(cards)]
        columns = {"Recordings": last.recordings or Scores()}
        for at in sorted({max(cards), *labels.keys() & cards.keys()}):
            columns[labels.get(at, f"Step {at:,}")] = cards[at].voice_beside(last.judges)
        tables[f"On a few sentences during training. {last.credits}"] = columns
    return tables
