// The photos of the audit's page. `audit_page` in audit.py supplies a section and the findings for each kind.
/* global byId, pageData, element, photoCard, pagedGallery, copyButton */
"use strict";

// Return the card of one photo, with its label and its side of the split.
function labelledCard({ path, label, split }) {
  return photoCard(path, element("b", {}, label), label && split ? ", " : "", split);
}

// Return one finding: its photos side by side, under the evidence.
function findingCard({ photos, reason, suggestion, score }) {
  const advice = suggestion ? ["Probably ", element("b", {}, suggestion), ": "] : [];
  const evidence = element("p", {}, ...advice, `${reason} (score ${score.toFixed(2)})`);
  return element("article", { className: "finding" }, evidence, ...photos.map(labelledCard));
}

for (const [kind, findings] of Object.entries(pageData.findings)) {
  const paths = () => findings.map(({ photos }) => photos[0].path).join("\n");
  const hasPairs = findings[0].photos.length > 1;
  byId(kind).classList.toggle("pairs", hasPairs);
  byId(kind).append(
    copyButton(hasPairs ? "Copy the first path of each pair" : "Copy all paths", paths),
    pagedGallery(findings, findingCard, 12),
  );
}
