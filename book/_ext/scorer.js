// Sphinx's hook for ranking search results. Ours puts a term's definition first, and gives each result an excerpt.
var Scorer = {
  // Sphinx's own weights, but with names from the API reference below the pages that explain them.
  objNameMatch: 4,
  objPartialMatch: 1,
  objPrio: {},
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,

  score(result) {
    const [page, title, anchor, description, score] = result;
    const wanted = Scorer.stems(new URLSearchParams(location.search).get("q") ?? "");
    const definition = DEFINITIONS.find((one) => one.page === page && `${Scorer.stems(one.term)}` === `${wanted}`);
    if (definition) {
      const { term, meaning } = definition;
      result.splice(1, 3, `Glossary: ${Scorer.escaped(term)}`, `#${definition.anchor}`, Scorer.escaped(meaning));
      return 1000;
    }
    if (description) return score;
    const passages = PARAGRAPHS[page].filter((text) => Scorer.mentions(text, wanted));
    if (!anchor && passages.length) result[3] = Scorer.escaped(Scorer.excerpt(passages, wanted));
    return score + Math.log1p(passages.length);
  },

  stems: (text) => splitQuery(text.toLowerCase()).map(new Stemmer().stemWord),

  // A stem's last letter may not be the word's: "canary" has the stem "canari".
  root: (stem) => (stem.length > 4 ? stem.slice(0, -1) : stem),

  mentions: (text, stems) => stems.every((stem) => text.toLowerCase().includes(Scorer.root(stem))),

  excerpt(passages, stems) {
    const text = passages.find((one) => one.length > 80) ?? passages[0];  // a sentence, not a table's cell
    const found = text.toLowerCase().indexOf(Scorer.root(stems[0]));
    const start = found > 80 ? text.lastIndexOf(" ", found - 60) + 1 : 0;
    const end = text.indexOf(" ", start + 200);
    return (start ? "…" : "") + (end < 0 ? text.slice(start) : `${text.slice(start, end)}…`);
  },

  escaped: (text) => Object.assign(document.createElement("span"), { textContent: text }).innerHTML,
};
