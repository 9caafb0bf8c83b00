// Requests to the service. The token lives in this tab's storage, and travels only in a header.

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const keepToken = (token) => sessionStorage.setItem("token", token.trim());
export const forgetToken = () => sessionStorage.removeItem("token");

async function request(path, options = {}) {
  const token = encodeURIComponent(sessionStorage.getItem("token"));
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw new Refusal(null, "The service cannot be reached.");
  });
  const body = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Refusal(response.status, body.detail);
  return body;
}

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`);
export const post = (path, body) => request(path, { method: "POST", body });
