// The server's errors are written for programmers. These are the page's words for them.

/** What each field is called on the page. */
export const LABELS = {
  content: "Text",
  type: "Type",
  scope: "Scope",
  topic: "Topic",
  subject: "Subject",
  description: "Description",
  tags: "Tags",
  tag: "A tag",
  pinned: "Pinned",
  valid_from: "True from",
  valid_until: "True until",
  due_at: "Due",
  expires_at: "Expires",
  since: "From",
  until: "To",
  as_of: "As things stood on",
  query: "What you typed",
  max_tokens: "Token budget",
};

const FIELD_FIRST = new RegExp(`(?<=^|\\. )(${Object.keys(LABELS).join("|")})\\b(?:\\.\\d+)?:?`, "g");

const REWORDINGS = [
  [/^valid_until is before valid_from.*/, "“True until” is before “True from”. Change one of them."],
  [/^No memory has that id.*/, "That memory has been erased."],
  [/^Memory \S+ already has that topic.*/, "Another memory has that topic. Choose another topic."],
  [/^content is recalled context.*/, "Text is copied from a block of memories. Use your own words."],
  [/String should have at most (\d+) characters/g, "is too long: the most is $1 characters"],
  [/List should have at most (\d+) items[^.]*/g, "are too many: the most is $1"],
  [/(?:String should have at least 1 character|is empty\. Pass some text)/g, "is empty"],
  [/must be a datetime, or ISO 8601.*/, "is not a date."],
  [/Input should be a valid integer[^.]*/g, "must be a whole number"],
  [/\bMemory [\w.-]*\d[\w.-]*/g, "A memory"],
  [/\bmemory [\w.-]*\d[\w.-]*\w/g, "another memory"],
  [/\bPass\b/g, "Use"],
  [/ Read it again\./, " Look at it again."],
];

export function inFormWords(detail) {
  const reworded = REWORDINGS.reduce((text, [from, to]) => text.replace(from, to), detail);
  return reworded.replace(FIELD_FIRST, (_, field) => LABELS[field]);
}
