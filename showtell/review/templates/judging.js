// Code that the review and audit pages share: saving verdicts, undo, errors and the keyboard.
// Each page defines KEYS, STRAY, `show(key)`, `look()` and `startTyping(text)`.
const UNDO_DEPTH = 500, MILLISECONDS_BETWEEN_LOOKS = 1500;
const main = document.querySelector("main");
const kept = (name, otherwise) => JSON.parse(sessionStorage[name] ?? "null") ?? otherwise;
const keep = (name, value) => { try { sessionStorage[name] = JSON.stringify(value); } catch { /* full: it lasts until a reload */ } };
const say = (sentence) => { byId("status").textContent = sentence; };

let isBusy = false, retry = null, isOffline = false;
let attempt = null;  // the last verdicts sent without an answer
// This tab's undo and redo stacks. An undo is itself a log line, so a redo undoes the undo.
const past = kept("past", { undo: [], redo: [] });

function complain(sentence, again = null) {
  retry = again;
  byId("problem").hidden = !sentence;
  byId("problem").firstChild.textContent = sentence;
  byId("retry").hidden = !again;
}

// Show a failed request. `undone` says what did not happen, and `again` retries it.
function failed(answer, again, undone = "") {
  isOffline = !answer.status && { undone, again };
  complain(`${undone} ${answer.error}`.trim(), answer.status === 400 ? null : again);
}

async function watch() {
  if (isOffline && !isBusy && !(await ask("/state")).error && isOffline && !isBusy) {
    const { undone, again } = isOffline;
    isOffline = false;
    for (const image of document.images) if (!image.naturalWidth) image.src += "";
    if (undone) byId("problem").firstChild.textContent = `${undone} The server is back, so retry.`;
    else await exclusively(again);
  } else if (!isBusy && !document.hidden) await look();
  setTimeout(watch, MILLISECONDS_BETWEEN_LOOKS);
}

// Lines that are sent again keep their ids, so each is stored once even if only the answer was lost.
async function post(lines, about, stack = null) {
  const text = JSON.stringify(lines);
  if (attempt?.text !== text) attempt = { text, lines: lines.map((line) => ({ ...line, id: crypto.randomUUID() })) };
  const answer = await ask("/verdicts", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(attempt.lines) });
  if (answer.error) return answer;
  const saved = attempt.lines.filter(({ id }) => answer.ids.includes(id)).map(({ id, key, file_hash, name }) => ({ id, key, file_hash, name }));
  if (saved.length) {
    if (!stack) past.redo = [];  // a new verdict ends what can be redone
    past[stack ??= "undo"] = [...past[stack], { about, lines: saved }].slice(-UNDO_DEPTH);
  }
  attempt = null;
  keep("past", past);
  return answer;
}

// Save verdicts, then call `then` with the number of lines that were saved.
async function save(lines, about, then) {
  const answer = await post(lines, about);
  if (answer.error && answer.status !== 409) return failed(answer, () => save(lines, about, then), "Not saved.");
  await (answer.error ? show() : then(answer.ids.length));
  if (answer.error) complain(`Not saved. ${answer.error}`);
  else if (!answer.refused.length) say(`Saved: ${about}`);
  else complain(`Saved ${answer.ids.length} of ${lines.length}. ${answer.refused.join(" ")}`);
}

const undoing = (lines) => lines.map(({ id, key, file_hash, name }) => ({ key, file_hash, name, verdict: "undo", undoes: id }));

async function turnBack(from) {
  const last = past[from].at(-1), isUndo = from === "undo";
  if (!last) return;
  const answer = await post(undoing(last.lines), last.about, isUndo ? "redo" : "undo");
  const undone = isUndo ? "Not undone." : "Not redone.";
  if (answer.error && answer.status !== 409) return failed(answer, () => turnBack(from), undone);
  past[from].pop();
  keep("past", past);
  if (answer.error) complain(`${undone} ${answer.error}`);
  else say(`${isUndo ? "Undone" : "Redone"}: ${last.about}`);
  await show(last.lines[0].key ?? last.lines[0].file_hash);
}

// Use a new element, because the old one would show the previous photo until the new one loads.
function drawImage({ file_hash, name, labels, path }) {
  const image = made("img", { id: "photo", alt: byId("photo").alt, src: `/photos/${file_hash}` });
  image.onerror = image.onload = ({ type }) => { if (image.isConnected) byId("lost").hidden = type === "load"; };
  byId("lost").hidden = true;
  byId("photo").replaceWith(image);
  Object.assign(byId("name"), { textContent: name, title: path ?? "" });
  byId("labels").replaceChildren(...labelItems(labels));
}

const labelItems = (labels) => Object.entries(labels).filter(([, value]) => value).map(([column, value]) =>
  made("li", { dir: "auto", title: value }, made("span", { className: "soft" }, `${column} `), value));

function drawEmpty(isEmpty, title, lead) {
  byId("empty").hidden = !isEmpty;
  byId("empty").replaceChildren(made("h2", {}, title), made("p", { className: "lead" }, lead));
}

function drawNextRun({ sentence, command }, showsCommand = true) {
  byId("outlook").replaceChildren(...withCode(sentence));
  Object.assign(byId("command"), { textContent: command, hidden: !showsCommand });
}

let ahead = "";  // what was typed while the page was moving on
let isStray = false;  // true if typing reached no caption box, so that the next Enter does not accept

function setBusy(is) {
  main.setAttribute("aria-busy", isBusy = is);
  for (const stack of ["undo", "redo"]) byId(stack).disabled = !past[stack].length;
}

// Run one action at a time, so that a key pressed during loading cannot judge an unseen photo.
async function exclusively(action) {
  if (isBusy) return;
  setBusy(true);
  complain("");
  isOffline = isStray = false;
  try {
    await action();
  } finally {
    const text = ahead.replace(/^\s+|\n+$/g, "");
    ahead = "";
    if (text && (text.includes("\n") || !byId("problem").hidden || !startTyping(text))) stray();
    setBusy(false);
  }
}

function stray() {
  isStray = true;
  if (byId("problem").hidden) complain(STRAY);
}

// Keys that type text are never commands. A command returns false to pass its key to the browser.
document.onkeydown = (event) => {
  const { key, target } = event, isCharacter = [...key].length === 1;
  const isShortcut = event.metaKey || event.ctrlKey !== event.altKey;  // AltGr, which types, reports both
  if (isShortcut || event.isComposing || target.closest("input:not([type=checkbox]), select, dialog")) return;
  const presses = { Enter: "button, summary, a", " ": "button, summary, input" }[key];
  if (presses && !isBusy && !isStray && target.matches(presses)) return;
  if (isBusy && (isCharacter || key === "Enter" || key === "Backspace")) {
    ahead = key === "Backspace" ? ahead.slice(0, -1) : ahead + (isCharacter ? key : "\n");
  } else if (isCharacter || ["Backspace", "Delete", "Dead", "Process"].includes(key)) {
    if (startTyping("") || (key === " " && !isStray)) return;  // with no caption to edit, a space scrolls
    stray();
  } else if (isStray && (key === "Enter" || key === "Escape")) {
    isStray = key === "Enter";
    complain(isStray ? STRAY : "", retry);
  } else if (!Object.hasOwn(KEYS, key)) return;
  else if ((!event.repeat || /^(Arrow|Page)/.test(key)) && KEYS[key]() === false) return;
  event.preventDefault();
};

const SHARED_ACTIONS = {
  undo: () => exclusively(() => turnBack("undo")),
  redo: () => exclusively(() => turnBack("redo")),
  retry: () => retry && exclusively(retry),
};

function begin(actions, first) {
  // The second click of a double click would land on the next photo.
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = ({ detail }) => { if (detail < 2 || ["previous", "next"].includes(id)) action(); };
  // After a click, Enter must accept, and not press that button again.
  document.onclick = ({ target, detail }) => { if (detail) target.closest("button, summary, a, [type=checkbox]")?.blur(); };
  exclusively(first).then(watch);
}
