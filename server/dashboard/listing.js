// A table that shows one page of a list, and keeps it up to date.

import { element, labelled, update } from "./elements.js";
import { reporting } from "./notice.js";

const PAGE = 20;

// `fetchPage` takes the window's `cursor` and `limit`, and gives `items` and `next`.
// A row keeps its element for as long as its item has the same `keyOf`.
export class Listing {
  #section;
  #source;
  #rows = new Map();
  #cursors = [];
  #next = null;
  #latestRequest = 0;

  constructor(section, { fetchPage, keyOf, cellsOf }) {
    this.#section = section;
    this.#source = { fetchPage, keyOf, cellsOf };
    this.#part(".older").onclick = reporting(() => this.#turn([...this.#cursors, this.#next]));
    this.#part(".newer").onclick = reporting(() => this.#turn(this.#cursors.slice(0, -1)));
  }

  // For when the filter has changed.
  restart() {
    return this.#turn([]);
  }

  // An answer that a later request has overtaken is dropped.
  async refresh() {
    const request = ++this.#latestRequest;
    const page = await this.#source.fetchPage({ cursor: this.#cursors.at(-1), limit: PAGE });
    if (request === this.#latestRequest) this.#show(page);
  }

  clear() {
    this.#latestRequest++;
    this.#cursors = [];
    this.#show({ items: [], next: null });
  }

  #part(selector) {
    return this.#section.querySelector(selector);
  }

  #turn(cursors) {
    this.#cursors = [...new Set(cursors.filter(Boolean))];
    return this.refresh();
  }

  #show({ items, next }) {
    const [table, body] = [this.#part("table"), this.#part("tbody")];
    const rows = new Map();
    for (const item of items) {
      const key = this.#source.keyOf(item);
      rows.set(key, this.#rows.get(key) ?? element("tr"));
      update(rows.get(key), labelled(this.#source.cellsOf(item), table));
    }
    // Moving a row would take its focus, so the old ones go first, and the new fill the gaps.
    for (const [key, row] of this.#rows) if (!rows.has(key)) row.remove();
    [...rows.values()].forEach((row, place) => {
      if (body.children[place] !== row) body.insertBefore(row, body.children[place] ?? null);
    });
    [this.#rows, this.#next] = [rows, next];
    table.hidden = !items.length;
    this.#part(".empty").hidden = items.length > 0;
    this.#part("nav").hidden = !next && !this.#cursors.length;
    this.#part(".older").disabled = !next;
    this.#part(".newer").disabled = !this.#cursors.length;
  }
}
