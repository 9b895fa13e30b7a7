const MAX_BYTES = {{ max_bytes }}, THUMBNAIL_SIDE = 480;
const COLUMNS = ["file", "caption", "confidence", "decision", "reason", "version", "error"];

// A result is {key, name, file, thumbnail, answer}. It keeps its `file` while a retry could help.
const cards = new Map();  // by result, in the order of the page turned upside down
const waiting = [];
let isSending = false, lastKey = 0;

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

async function thumbnailOf(file) {
  try {
    const photo = await createImageBitmap(file);
    const scale = Math.min(1, THUMBNAIL_SIDE / Math.max(photo.width, photo.height));
    const canvas = new OffscreenCanvas(Math.ceil(photo.width * scale), Math.ceil(photo.height * scale));
    canvas.getContext("2d").drawImage(photo, 0, 0, canvas.width, canvas.height);
    photo.close();
    return await canvas.convertToBlob({ type: "image/webp" });
  } catch {
    return null;  // the server reads some formats that a browser does not, such as TIFF
  }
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
  part(".version").textContent = isDone ? `, by version ${answer.version}` : "";
  if (isDone) showTrust(part(".trust"), answer);
}

const canRetry = (result) => Boolean(result.answer && result.file);

function drawTools() {
  const results = [...cards.keys()], done = results.filter(({ answer }) => answer?.caption !== undefined);
  byId("tools").hidden = !results.length;
  byId("count").textContent = `${done.length.toLocaleString("en")} of ${counted(results.length, "photo")} captioned`;
  byId("retry").hidden = !results.some(canRetry);
}

function show(result) {
  const card = fromTemplate("result"), copy = card.querySelector(".copy");
  card.querySelector(".retry").onclick = () => send([result]);
  copy.onclick = async () => {
    copy.textContent = await navigator.clipboard.writeText(result.answer.caption).then(() => "Copied", () => "Not allowed");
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
  // Read first, since a request fails in the same way for a lost file as for a lost server.
  const body = await result.file.arrayBuffer().catch(() => null);
  if (!body) return settle(result, { error: "the file cannot be read. It may have been moved or changed." });
  result.thumbnail ??= await thumbnailOf(result.file);
  if (cards.has(result)) draw(result);
  const answer = await ask("/caption", { method: "POST", body });
  if (answer.version) byId("version").textContent = answer.version;
  if (!answer.error || answer.status) return settle(result, answer, answer.status >= 500);
  // The others would each wait for the same silence.
  await Promise.all([result, ...waiting.splice(0)].map((each) => settle(each, answer, true)));
}

function add(files, folders = []) {
  const results = [...folders, ...files].map((each) => ({ name: each.name, file: each instanceof File ? each : null }));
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
  const rows = [...cards.keys()].reverse().map(({ name, answer }) => ({ file: name, ...(answer ?? { error: "not captioned yet" }) }));
  const lines = [COLUMNS, ...rows.map((row) => COLUMNS.map((name) => cell(row[name])))];
  // Without the byte order mark, Excel misreads UTF-8.
  const file = new Blob(["\ufeff", ...lines.map((line) => `${line.join(",")}\r\n`)], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "captions.csv" }).click();
};
byId("retry").onclick = () => send([...cards.keys()].reverse().filter(canRetry));
byId("clear").onclick = async () => {
  if (!confirm(`Remove ${counted(cards.size, "photo")} from this page?`)) return;
  const keys = [...cards.keys()].map(({ key }) => key);  // another tab's stay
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

stored((store) => store.getAll()).then((results = []) => {
  for (const result of results) {
    result.answer ??= { error: "the page was closed before its turn." };
    show(result);
  }
  drawTools();
});
