const STRAY = "Nothing is typed here. Press F2 if the caption is wrong, or Esc and then Enter if it is right.";
let photo = null;

async function show(first = "") {
  const state = await ask(`/state?${new URLSearchParams({ first })}`);
  if (state.error) return failed(state, () => show(first));
  [photo] = state.photos;
  byId("work").hidden = byId("progress").hidden = byId("accept").disabled = byId("wrong").disabled = !photo;
  drawEmpty(!photo, "The audit is finished", state.promise ? "Run the command below to serve the model with its promise. It does not train again."
    : state.lower ? `The audit certifies a precision of ${state.lower.precision}, which is less than was asked. The command below serves the model at that precision.`
    : "More verdicts cannot certify this model at this precision.");
  byId("left").textContent = state.promise ? `Certified so far: publish ${Math.round(100 * state.promise.published_share)}%` : "Nothing certified yet";
  drawNextRun(state, Boolean(state.promise || state.lower));
  if (!photo) return;
  drawImage(photo);
  byId("caption").textContent = photo.caption;
  Object.assign(byId("margin"), { textContent: state.margin, className: state.errors_left ? "soft" : "warn" });
  if (state.photos[1]) new Image().src = `/photos/${state.photos[1].file_hash}`;
}

function judge(verdict) {
  if (!photo) return;
  const { file_hash, name, caption } = photo;
  return save([{ file_hash, name, caption, verdict }], `${name} is ${verdict}`, () => show());
}

const look = () => {}, startTyping = () => false;
const ACTIONS = { ...SHARED_ACTIONS, accept: () => exclusively(() => judge("right")), wrong: () => exclusively(() => judge("wrong")) };
const KEYS = { Enter: ACTIONS.accept, F2: ACTIONS.wrong, F8: ACTIONS.undo, F9: ACTIONS.redo };
begin(ACTIONS, show);
