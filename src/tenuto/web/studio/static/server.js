// Asking the studio's server.

import { write } from "./dom.js";

export const GONE = "The studio does not answer. Start it again; training goes on without it.";

export function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    [value ?? []].flat().map((each) => [key, each]),
  );
  return `api/${path}?${new URLSearchParams(pairs)}`;
}

async function ask(path, query, options) {
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Error(GONE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.headers.get("content-type").includes("json") ? response.json() : response.blob();
}

export const get = (path, query) => ask(path, query);

export function post(path, query, body = {}) {
  if (body instanceof Blob) return ask(path, query, { method: "POST", body });
  const headers = { "content-type": "application/json" };
  return ask(path, query, { method: "POST", headers, body: JSON.stringify(body) });
}

// `fetch` does not tell how much it has sent.
export function upload(path, query, file, onprogress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.upload.onprogress = (event) => onprogress(event.loaded / event.total);
    request.onload = () =>
      request.status === 200 ? resolve() : reject(new Error(request.responseText));
    request.onerror = () => reject(new Error(GONE));
    request.open("POST", address(path, query));
    request.send(file);
  });
}

// Shows a state each second while it is busy or cannot be had, and less often otherwise.
// Returns the function that looks at once.
export function watch(path, query, show, problem, signal) {
  let timer,
    turn = 0,
    failure;
  async function look() {
    const own = ++turn;
    let wait = 1000;
    clearTimeout(timer);
    try {
      const state = await get(path, query);
      if (own !== turn || signal.aborted) return;
      if (problem.textContent === failure) write(problem, "");
      if (!isBusy(state)) wait = 4000;
      show(state);
    } catch (error) {
      write(problem, (failure = error.message));
    }
    if (own === turn && !signal.aborted) timer = setTimeout(look, wait);
  }
  signal.addEventListener("abort", () => clearTimeout(timer));
  look();
  return look;
}

export const isBusy = (state) => state.status === "running" || state.status === "stopping";

// Sorts by time, and is unlike any other.
export function newName() {
  const time = new Date().toISOString().replace(/\D/g, "");
  return `${time.slice(0, 8)}-${time.slice(8, 14)}-${Math.random().toString(36).slice(2, 6)}`;
}
