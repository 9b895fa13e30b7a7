// Helpers that the server's page and the review page share.
const REASONS = {{ reasons|tojson }}, SECONDS = {{ seconds }};
const byId = (id) => document.getElementById(id);
const made = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
// Split a message at its backticks, and show the parts between them as code.
const withCode = (message) => message.split("`").map((part, index) => (index % 2 ? made("code", {}, part) : part));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Fetch JSON from the server. A failure has `error`, and also `status` if the server answered.
async function ask(path, options = {}) {
  try {
    // Build the URL from the origin, because `fetch` refuses a URL that contains a password.
    const response = await fetch(new URL(path, location.origin), { ...options, signal: AbortSignal.timeout(SECONDS * 1000) });
    const answer = await response.json().catch((error) => {
      if (error.name !== "SyntaxError") throw error;
      return { error: `A program other than showtell answered at this address, with status ${response.status}.` };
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

// Show a caption's decision, confidence, reason and doubtful words in `element`.
function showTrust(element, { confidence, decision, reason, doubt }) {
  const label = decision === "publish" ? made("b", { className: "good" }, "Publish") : made("b", { className: "warn" }, "Review");
  const sure = confidence === null ? "" : ` Confidence ${confidence.toFixed(4)}.`;
  element.replaceChildren(label, `.${sure} `, ...withCode(REASONS[reason] ?? reason ?? ""));
  if (doubt) element.append(" ", made("mark", { className: "doubt", dir: "auto" }, doubt));
}
