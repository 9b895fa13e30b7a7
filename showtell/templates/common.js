// Shared by the server's page and the review page.
const REASONS = {{ reasons|tojson }}, SECONDS = {{ seconds }};
const byId = (id) => document.getElementById(id);
const made = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The server's JSON. A failure has `error`, with the `status` if the server answered at all.
async function ask(path, options = {}) {
  try {
    // From the origin, since `fetch` refuses an address that has a password in it.
    const response = await fetch(new URL(path, location.origin), { ...options, signal: AbortSignal.timeout(SECONDS * 1000) });
    const answer = await response.json().catch((error) => {
      if (error.name !== "SyntaxError") throw error;
      return { error: `Something else answers at this address, with status ${response.status}.` };
    });
    return answer.error ? { ...answer, status: response.status } : answer;
  } catch (error) {
    return {
      error: error.name === "TimeoutError"
        ? `The server did not answer within ${SECONDS} seconds.`
        : navigator.onLine ? "The server has stopped. Start it again, then retry."
        : "This device is offline. Connect it, then retry.",
    };
  }
}

// What both pages say about a caption, from the fields that the server gives it.
function showTrust(element, { confidence, decision, reason, doubt }) {
  const label = decision === "publish" ? made("b", { className: "good" }, "Publish") : made("b", { className: "warn" }, "Review");
  const sure = confidence === null ? "" : ` Confidence ${confidence.toFixed(4)}.`;
  element.replaceChildren(label, `.${sure} ${REASONS[reason] ?? reason ?? ""}`);
  if (doubt) element.append(" ", made("mark", { className: "doubt", dir: "auto" }, doubt));
}
