// Shared by the review page and the audit's: verdicts, undo, errors and the keyboard.
// Each page defines KEYS, STRAY, `show(fileHash)`, `look()` and `typedAhead(keys)`.
const UNDO_DEPTH = 500, MILLISECONDS = { betweenLooks: 1500, toTellAWord: 250, ofSilence: 1000 };
const main = document.querySelector("main");
const made = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const kept = (name, otherwise) => JSON.parse(sessionStorage[name] ?? "null") ?? otherwise;
const keep = (name, value) => { try { sessionStorage[name] = JSON.stringify(value); } catch { /* full: it lasts until a reload */ } };
const say = (sentence) => { byId("status").textContent = sentence; };

let isBusy = false, retry = null, isOffline = false;
let attempt = null;  // the last verdicts sent without an answer
// This tab's. An undo is a line too, so to redo is to undo it.
const past = kept("past", { undo: [], redo: [] });

function complain(sentence, again = null) {
  retry = again;
  byId("problem").hidden = !sentence;
  byId("problem").firstChild.textContent = sentence;
  byId("retry").hidden = !again;
  if (again) document.activeElement.blur();  // or R would be typed
}

// `undone` says what did not happen, if anything is to be sent again.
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
  setTimeout(watch, MILLISECONDS.betweenLooks);
}

// Lines that are sent again keep their ids, so each is stored once even if only the answer was lost.
async function post(lines, about, stack = "undo") {
  const text = JSON.stringify(lines);
  if (attempt?.text !== text) attempt = { text, lines: lines.map((line) => ({ ...line, id: crypto.randomUUID() })) };
  const answer = await ask("/verdicts", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(attempt.lines) });
  if (answer.error) return answer;
  past[stack] = [...past[stack], { about, lines: attempt.lines.map(({ id, key, file_hash, name }) => ({ id, key, file_hash, name })) }].slice(-UNDO_DEPTH);
  attempt = null;
  keep("past", past);
  return answer;
}

const undoing = (lines) => lines.map(({ id, key, file_hash, name }) => ({ key, file_hash, name, verdict: "undo", undoes: id }));

async function turnBack(from) {
  const last = past[from].at(-1), isUndo = from === "undo";
  if (!last) return;
  const answer = await post(undoing(last.lines), last.about, isUndo ? "redo" : "undo");
  if (answer.error) return failed(answer, () => turnBack(from), isUndo ? "Not undone." : "Not redone.");
  past[from].pop();
  keep("past", past);
  say(`${isUndo ? "Undone" : "Redone"}: ${last.about}`);
  await show(last.lines[0].key ?? last.lines[0].file_hash);
}

// A new element, since the old one would show the last photo beside this caption until it loads.
function drawImage({ file_hash, name, labels, path }) {
  const image = made("img", { id: "photo", alt: byId("photo").alt, src: `/photos/${file_hash}` });
  image.onerror = image.onload = ({ type }) => { if (image.isConnected) byId("lost").hidden = type === "load"; };
  byId("lost").hidden = true;
  byId("photo").replaceWith(image);
  Object.assign(byId("name"), { textContent: name, title: path ?? "" });
  byId("labels").replaceChildren(...Object.entries(labels).map(([column, value]) =>
    made("li", { dir: "auto", title: value }, made("span", { className: "soft" }, `${column} `), value)));
}

function drawNextRun({ sentence, command }, showsCommand = true) {
  byId("outlook").textContent = sentence;
  Object.assign(byId("command"), { textContent: command, hidden: !showsCommand });
}

let ahead = [], pending = null, strayUntil = 0;

function setBusy(is) {
  main.setAttribute("aria-busy", isBusy = is);
  for (const stack of ["undo", "redo"]) byId(stack).disabled = !past[stack].length;
}

// A key that is pressed while the page is moving on would judge a photo that nobody has seen.
async function exclusively(action) {
  if (isBusy) return;
  setBusy(true);
  complain("");
  isOffline = false;
  try {
    await action();
  } finally {
    const keys = ahead.splice(0);
    if (keys.length && !typedAhead(keys) && keys.length > 1) stray();
    setBusy(false);
  }
}

// Words typed outside the box must not run as commands, nor the Enter that ends them.
function stray() {
  strayUntil = performance.now() + MILLISECONDS.ofSilence;
  say(STRAY);
}

// On a Cyrillic or Greek layout, a command is the key in the same place.
function keyOf({ key, code }) {
  const isForeign = /^\p{L}$/u.test(key) && !/[a-z]/i.test(key), place = /^(Key|Digit)(.)$/.exec(code);
  return (place && (isForeign || place[1] === "Digit") ? place[2] : key).toLowerCase();
}

// A letter is a command only if no other follows at once.
function soon(key) {
  const times = pending ? pending.times + 1 : 1;
  clearTimeout(pending?.timer);
  setBusy(true);
  const timer = setTimeout(async () => {
    pending = null;
    setBusy(false);
    for (let left = "uy".includes(key) ? times : 1; left > 0; left--) await KEYS[key]();
  }, MILLISECONDS.toTellAWord);
  pending = { key, times, timer };
}

document.onkeydown = (event) => {
  const key = keyOf(event), isCharacter = [...event.key].length === 1, { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || target.closest("input, select, dialog")) return;
  const isInBox = target.matches("textarea") && !isBusy, isCommand = Object.hasOwn(KEYS, key) && (key !== "r" || retry);
  if (isInBox ? key !== "enter" && key !== "escape" : !isBusy && target.matches("button, summary, a") && (key === "enter" || key === " ")) return;
  if (!isCharacter && !isCommand && !(isBusy && key === "backspace")) return;
  const isStray = performance.now() < strayUntil && !isInBox && key !== "escape";
  if (key === " " && !isBusy && !isStray) return;  // it scrolls
  event.preventDefault();
  if (event.repeat && !key.startsWith("arrow")) return;
  if (pending && key === pending.key) soon(key);
  else if (pending && isCharacter) {
    clearTimeout(pending.timer);
    pending = null;
    setBusy(false);
    stray();
  } else if (isBusy) {
    if (isCharacter) ahead.push({ key, character: event.key });
    else if (key === "backspace") ahead.pop();
  } else if (isStray || !isCommand) stray();
  else if (/^[a-df-z]$/.test(key)) soon(key);
  else KEYS[key]();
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
  document.onclick = ({ target, detail }) => { strayUntil = 0; if (detail) target.closest("button, summary, a, [type=checkbox]")?.blur(); };
  exclusively(first).then(watch);
}
