// The line at the top that says what went wrong.

import { find } from "./elements.js";

let isPassing = false;

export function tell(message, passes = false) {
  find("#notice").textContent = message;
  isPassing = passes;
}

// What a user's action went wrong with stays shown. A failed refresh is shown until one works.
export const reporting = (action, passes = false) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await action();
    if (!passes || isPassing) tell("");
  } catch (error) {
    if (error.status === 401) dispatchEvent(new Event("denied"));
    tell(error.message, passes && error.status !== 401);
  }
};
