// Building the page. Text only ever becomes a text node.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter(Boolean));
  return element;
}

// A screen reader repeats a status whenever it is set, also to the same words.
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), ...children);
export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);
export const hint = (...children) => h("p.hint", {}, ...children);
export const row = (...children) => h("div.row", {}, ...children);
export const button = (label, onclick, kind = "plain") =>
  h(`button.${kind}`, { type: "button", onclick }, label);
export const link = (label, step) => h("a.button.primary", { href: `#${step}` }, label);
export const empty = (title, text, ...actions) =>
  h("section.card.empty", {}, h("h2", {}, title), hint(text), row(...actions));

export function select(options, value, onchange = null) {
  const choices = options.map(([value, label]) => h("option", { value }, label ?? value));
  const element = h("select", { onchange }, choices);
  if (options.some(([each]) => each === value)) element.value = value;
  return element;
}

export function form(submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { onsubmit }, ...children);
}

// A place for what went wrong. `during` runs one piece of work at a time, and shows its fault.
export function problems() {
  const element = h("p.problem", { role: "alert" });
  let isBusy = false;
  element.during = async (work, control) => {
    if (isBusy) return;
    isBusy = true;
    control?.setAttribute("aria-busy", "true");
    write(element, "");
    try {
      await work();
    } catch (error) {
      write(element, error.message);
    } finally {
      isBusy = false;
      control?.removeAttribute("aria-busy");
    }
  };
  element.button = (label, work, kind) => {
    const control = button(label, () => element.during(work, control), kind);
    return control;
  };
  return element;
}

export function log() {
  const lines = h("pre", { tabIndex: 0, role: "region", "aria-label": "Log" });
  const element = h("details", { hidden: true }, h("summary", {}, "Log"), lines);
  element.show = (all) => {
    element.hidden = !all.length;
    write(lines, all.join("\n"));
  };
  return element;
}

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const isTyping = (event) => event.target.matches("textarea, select, input");
