"use strict";
const PAGE_SIZE = 50;
const getElement = (id) => document.getElementById(id);
const rows = [...document.querySelectorAll("#cases > details")].map((element) => ({
  element,
  text: [...element.querySelectorAll("summary > :first-child, p, .ek-text, td:nth-child(n+5)")]
    .map((part) => part.textContent.toLowerCase())
    .join("\n"),
  ...JSON.parse(element.dataset.filter),
}));
let limit = PAGE_SIZE;

function applyFilters() {
  const [search, change, scorer, slice] = ["search", "change", "scorer", "slice"].map((id) => getElement(id).value);
  const words = search.toLowerCase().split(/\s+/);
  const matchesChange = (row) => {
    if (change === "app error") return row.error;
    const changes = row.changes.filter(([name]) => !scorer || name === scorer).map(([, value]) => value);
    if (change === "same") return changes.every((value) => value === change);
    // A scorer filter without a change filter selects the cases whose score changed.
    if (!change) return !scorer || changes.some((value) => value === "regressed" || value === "improved");
    return changes.includes(change);
  };
  let matchCount = 0;
  for (const row of rows) {
    const isMatch = matchesChange(row) && (!slice || row.slices.includes(slice)) && words.every((word) => row.text.includes(word));
    row.element.hidden = !isMatch || ++matchCount > limit;
  }
  getElement("count").textContent = `${matchCount.toLocaleString("en")} of ${rows.length.toLocaleString("en")} cases`;
  getElement("more").hidden = matchCount <= limit;
}

if (rows.length) {
  getElement("filters").addEventListener("input", () => {
    limit = PAGE_SIZE;
    applyFilters();
  });
  getElement("more").addEventListener("click", () => {
    limit += 4 * PAGE_SIZE;
    applyFilters();
  });
  applyFilters();
}
