// Tags, types and scopes, as a person reads and types them.

import { session } from "./api.js";

export const usualLabels = () => ({
  types: new Set("fact preference decision goal routine constraint instruction event plan".split(" ")),
  tags: new Set(),
});

/** The usual labels, and those of the memories that have been shown. */
export const known = usualLabels();

/** Commas part labels, except within quotes or a known label. A tag's # may be typed or not. */
export function parseLabels(typed, kind) {
  const bare = (label) => (kind === "tags" ? label.trim().replace(/^#/, "") : label.trim());
  const whole = [bare(typed), typed.trim()].find((label) => known[kind].has(label));
  if (whole) return [whole];
  const spaced = kind === "tags" ? /\s+(?=#\D)/ : null;
  return [...typed.matchAll(/\s*#?"((?:[^"]|"")*)"\s*(?=,|$)|[^,]+/g)]
    .flatMap(([plain, quoted]) => quoted?.replaceAll('""', '"') ?? split(plain, spaced).map(bare))
    .filter(Boolean);
}

// "#food #travel" is two tags.
const split = (text, at) => (at && text.trim().startsWith("#") ? text.split(at) : [text]);

export const formatLabels = (labels) =>
  labels.map((one) => (/^#|[,"]/.test(one) ? `"${one.replaceAll('"', '""')}"` : one)).join(", ");

/** A scope, with who sees what is kept there. */
export function scopeOption(scope) {
  const id = session.me[`${scope}_id`];
  const audience = {
    session: "you, in this session",
    workspace: `you, in ${id}`,
    user: "only you",
    agent: `all who use ${id}`,
    tenant: "everyone",
  };
  return new Option(`${scope}: ${audience[scope] ?? `all in ${id}`}`, scope);
}
