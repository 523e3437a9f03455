// A search is a list of patterns: one for each word, and for each phrase in quotes.
// Some scripts put no spaces between words, so there a match may begin and end anywhere.
const LETTER = String.raw`(?![\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}])[\p{L}\p{M}\p{N}]`;
const EDGE = `(?!(?<=${LETTER})${LETTER})`;
const TERMS = /["“”]([^"“”]*)["“”]?|['‘](.+?)['’](?!\S)|([^\s"“”]+)/g;

function searchFor(text) {
  const terms = [...text.matchAll(TERMS)].map(([, double, single, word]) => (double ?? single ?? word).trim()).filter(Boolean);
  return terms.map((term) => {
    const stem = term.replace(/(?<=.)\*$/, "");
    const literal = stem.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/['‘’]/g, "['‘’]").replace(/\s+/g, "\\s+");
    // The lookahead spares most places the dear test of the edge.
    return new RegExp(`(?=${literal})${EDGE}${literal}${stem === term ? EDGE : `(?:${LETTER})*`}`, "iu");
  });
}

function withHits(text, patterns) {
  if (!patterns.length) return [text];
  const sources = patterns.map((each) => each.source).sort((a, b) => b.length - a.length);
  return text.split(new RegExp(`(${sources.join("|")})`, "iu")).map((part, n) => (n % 2 ? element("mark", "hit", part) : part));
}
