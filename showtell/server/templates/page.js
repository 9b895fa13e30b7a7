const MAX_BYTES = {{ max_bytes }}, NEEDS_TOKEN = {{ needs_token|tojson }};
const SECONDS_BETWEEN_LOOKS = 5;
const COLUMNS = ["file", "caption", "confidence", "decision", "reason", "version", "error", "source", "doubt"];

// A result is {key, name, file, context, thumbnail, answer}. It keeps its `file` while a retry could help.
const cards = new Map();  // by result, in the reverse of the page's order
const waiting = [];
let isSending = false, lastKey = 0, model = {{ model|tojson }};

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("showtell", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore("results", { keyPath: "key" });
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

async function stored(action) {
  try {
    const transaction = (await database).transaction("results", "readwrite");
    const request = action(transaction.objectStore("results"));
    return await new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    byId("storage").hidden = false;
    byId("storage").textContent = `This browser cannot keep the captions over a reload (${error.name}). Save them as CSV.`;
  }
}

const fields = () => [...byId("context").querySelectorAll("input")];
const typed = () => Object.fromEntries(fields().map(({ name, value }) => [name, value]));
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function drawModel() {
  const before = new Map(Object.entries(typed()));
  if (JSON.stringify(fields().map(({ name }) => name)) !== JSON.stringify(model.context)) {
    for (const field of fields()) field.parentElement.remove();
    for (const name of model.context) byId("context").append(made("label", {}, name, made("input", { name, value: before.get(name) ?? "", dir: "auto" })));
  }
  byId("context").hidden = !model.context.length;
  byId("command").textContent = [
    "curl -F image=@photo.jpg",
    ...model.context.map((name) => `--form-string ${quoted(`context.${name}=`)}`),
    ...(NEEDS_TOKEN ? ['-H "Authorization: Bearer $SHOWTELL_TOKEN"'] : []),
    quoted(`${location.origin}/caption`),
  ].join(" ");
}

// Poll the server's status. /readyz needs no token, so the browser never prompts for one here.
async function look() {
  const { ready, version, error } = await ask("/readyz");
  const status = ready ? `Serving version ${version}` : !error ? "The server is starting or stopping" : navigator.onLine ? "The server does not answer" : "This device is offline";
  if (byId("status").textContent !== status) Object.assign(byId("status"), { textContent: status, className: ready ? "" : "warn" });
  if (!ready || version === model.version) return;
  const found = await ask("/model");
  model = found.error ? { ...model, version } : found;
  drawModel();
}

async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // Browsers offer no clipboard API over plain HTTP from another machine.
  const put = (event) => { event.clipboardData.setData("text/plain", text); event.preventDefault(); };
  document.addEventListener("copy", put);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", put);
  return isCopied;
}

function draw(result) {
  const card = cards.get(result), part = (selector) => card.querySelector(selector);
  const { answer } = result, isDone = answer?.caption !== undefined;
  if (result.thumbnail && !part("img").src) part("img").src = URL.createObjectURL(result.thumbnail);
  part(".caption").className = `caption ${isDone ? "done" : answer ? "bad" : "waiting"}`;
  part(".caption").textContent = isDone ? answer.caption : answer ? `No caption: ${answer.error}` : "Captioning…";
  part(".trust").hidden = part(".copy").hidden = !isDone;
  part(".retry").hidden = !canRetry(result);
  part(".name").textContent = result.name;
  part(".version").textContent = isDone && answer.source !== "person" ? `, by version ${answer.version}` : "";
  const known = Object.entries(result.context ?? {}).filter(([, value]) => value);
  part(".known").textContent = known.map(([name, value]) => `${name}: ${value}`).join(" · ");
  part(".known").hidden = !known.length;
  if (isDone) showTrust(part(".trust"), answer);
  if (answer?.source === "person") part(".trust").append("A person approved these words.");
}

const canRetry = (result) => Boolean(result.answer && result.file);

function drawTools() {
  const results = [...cards.keys()], done = results.filter(({ answer }) => answer?.caption !== undefined);
  byId("tools").hidden = !results.length;
  byId("count").textContent = `${done.length.toLocaleString("en")} of ${counted(results.length, "photo")} captioned`;
  byId("retry").hidden = !results.some(canRetry);
}

function show(result) {
  const card = byId("result").content.firstElementChild.cloneNode(true), copy = card.querySelector(".copy");
  card.querySelector(".retry").onclick = () => send([result]);
  copy.onclick = async () => {
    copy.textContent = await copyText(result.answer.caption) ? "Copied" : "Not allowed";
    setTimeout(() => { copy.textContent = "Copy"; }, 1500);
  };
  cards.set(result, card);
  byId("results").prepend(card);
  draw(result);
}

async function settle(result, answer, mayRetry) {
  Object.assign(result, { answer }, mayRetry ? {} : { file: null });
  if (cards.has(result)) await stored((store) => store.put(result));
  if (cards.has(result)) draw(result);  // unless it was cleared meanwhile
  drawTools();
}

// One upload at a time, so that captions arrive in order.
async function send(results) {
  for (const result of results) {
    result.answer = null;
    draw(result);
  }
  waiting.push(...results);
  drawTools();
  if (isSending) return;
  isSending = true;
  while (waiting.length) await caption(waiting.shift());
  isSending = false;
}

async function caption(result) {
  if (result.file.size > MAX_BYTES) return settle(result, { error: "the file is larger than the limit" });
  // Read the file first, because `fetch` fails in the same way for a missing file and a stopped server.
  const body = await result.file.arrayBuffer().catch(() => null);
  if (!body) return settle(result, { error: "the file cannot be read. It may have been moved or changed." });
  const context = { ...typed(), ...result.context };  // the model may have changed since
  result.context = Object.fromEntries(model.context.map((name) => [name, context[name]]));
  const query = new URLSearchParams(model.context.map((name) => [`context.${name}`, context[name]]));
  query.set("thumbnail", "");  // the server reads formats that a browser does not, such as TIFF
  const sentTo = model.version, { thumbnail, ...answer } = await ask(`/caption?${query}`, { method: "POST", body });
  if (thumbnail) result.thumbnail = new Blob([Uint8Array.from(atob(thumbnail), (each) => each.charCodeAt(0))], { type: "image/jpeg" });
  if (answer.status === 401) answer.error = "the server needs its token. Retry, and give the token as the password, with any user name.";
  if (answer.version !== model.version) await Promise.race([look(), new Promise((go) => setTimeout(go, 2000))]);
  if (!answer.error || (answer.status && answer.status !== 401)) {
    return settle(result, answer, answer.status >= 500 || (answer.error && model.version !== sentTo));
  }
  // The server is unreachable or needs its token, so fail the waiting photos too.
  await Promise.all([result, ...waiting.splice(0)].map((each) => settle(each, answer, true)));
}

function add(files, folders = []) {
  const results = [...folders, ...files].map((each) => ({ name: each.name, context: typed(), file: each instanceof File ? each : null }));
  for (const result of results.toReversed()) {
    result.key = lastKey = Math.max(lastKey + 1, Date.now() * 1000);
    show(result);
    stored((store) => store.put(result));
  }
  const error = "this is a folder. Open it and drop the photos, or give it to showtell caption.";
  for (const result of results.slice(0, folders.length)) settle(result, { error });
  send(results.slice(folders.length));
}

function addTransfer({ items }) {
  const given = [...items].filter((item) => item.kind === "file");
  const isFolder = (item) => item.webkitGetAsEntry()?.isDirectory;
  add(
    given.filter((item) => !isFolder(item)).map((item) => item.getAsFile()),
    given.filter(isFolder).map((item) => item.webkitGetAsEntry()),
  );
}

function cell(value) {
  if (typeof value === "number") return value;
  // A spreadsheet would run a cell that starts with one of these as a formula.
  const text = (value ?? "").replace(/^(?=[\t\r]|\s*[=+\-@])/, "'");
  return `"${text.replaceAll('"', '""')}"`;
}

byId("save").onclick = () => {
  const rows = [...cards.keys()].reverse().map(({ name, answer, context = {} }) => ({
    file: name,
    ...(answer ?? { error: "not captioned yet" }),
    ...Object.fromEntries(Object.entries(context).map(([column, value]) => [`context.${column}`, value])),
  }));
  const known = new Set(rows.flatMap(Object.keys).filter((name) => name.startsWith("context.")));
  const lines = [[...COLUMNS, ...[...known].map(cell)], ...rows.map((row) => [...COLUMNS, ...known].map((name) => cell(row[name])))];
  // Without the byte order mark, Excel misreads UTF-8.
  const file = new Blob(["\ufeff", ...lines.map((line) => `${line.join(",")}\r\n`)], { type: "text/csv" });
  made("a", { href: URL.createObjectURL(file), download: "captions.csv" }).click();
};
byId("retry").onclick = () => send([...cards.keys()].reverse().filter(canRetry));
byId("clear").onclick = async () => {
  if (!confirm(`Remove ${counted(cards.size, "photo")} from this page?`)) return;
  const keys = [...cards.keys()].map(({ key }) => key);  // leave other tabs' results alone
  for (const card of cards.values()) URL.revokeObjectURL(card.querySelector("img").src);
  waiting.length = 0;
  cards.clear();
  await stored((store) => keys.map((key) => store.delete(key)).at(-1));
  byId("results").replaceChildren(...[...cards.values()].reverse());
  drawTools();
};
byId("files").onchange = ({ target }) => { add(target.files); target.value = ""; };
document.onpaste = (event) => addTransfer(event.clipboardData);
document.ondragover = (event) => { event.preventDefault(); document.body.className = "dragging"; };
document.ondragleave = () => { document.body.className = ""; };
document.ondrop = (event) => {
  event.preventDefault();
  document.body.className = "";
  addTransfer(event.dataTransfer);
};

window.ononline = window.onoffline = document.onvisibilitychange = look;
setInterval(() => document.hidden || look(), SECONDS_BETWEEN_LOOKS * 1000);
byId("status").textContent = `Serving version ${model.version}`;
drawModel();

stored((store) => store.getAll()).then((results = []) => {
  for (const result of results) {
    result.answer ??= { error: "the page was closed before this photo was sent." };
    show(result);
  }
  drawTools();
});
