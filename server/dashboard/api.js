// Requests to the service. The token lives in this tab's storage, and travels only in a header.

const TIMEOUT_SECONDS = 10;

// Without a `status`, no answer came, so the request may or may not have been carried out.
export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const keepToken = (token) => sessionStorage.setItem("token", token.trim());
export const forgetToken = () => sessionStorage.removeItem("token");

function unanswered(error) {
  const isLate = error.name === "TimeoutError";
  const detail = isLate ? `has not answered within ${TIMEOUT_SECONDS} s` : "cannot be reached";
  throw new Refusal(null, `The service ${detail}.`);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

async function request(path, { headers, ...options } = {}) {
  const token = encodeURIComponent(sessionStorage.getItem("token"));
  const response = await fetch(`v1/${path}`, {
    ...options,
    headers: { ...headers, Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000),
  }).catch(unanswered);
  const body = parsed(await response.text().catch(unanswered));
  if (response.ok && body) return body;
  throw new Refusal(response.status, body?.detail ?? `The service answered ${response.status}.`);
}

export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return request(`${path}?${new URLSearchParams(given)}`);
}

export const post = (path, body, headers) => request(path, { method: "POST", body, headers });
