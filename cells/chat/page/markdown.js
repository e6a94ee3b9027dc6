// The Markdown that models write most. It builds nodes and parses no HTML, so text stays text.
// Images are left as links: loading one would tell its host what the conversation put in the URL.

const INLINE =
  /`([^`\n]+)`|\*\*([^*\n]+)\*\*|(?<![\w*])\*([^*\s][^*\n]*)\*(?![\w*])|\[([^[\]\n]+)\]\((https?:\/\/[^\s)]+)\)/g;
const ITEM = /^\s*(?:[-*•]|(\d{1,9})[.)])\s+(.*)/;
const HEADING = /^#{1,6}\s+(.*)/;
const FENCE = /^\s*```/;

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function inline(text) {
  const nodes = document.createDocumentFragment();
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const [whole, code, strong, emphasis, label, href] = match;
    nodes.append(text.slice(end, match.index));
    if (href) nodes.append(element("a", { href, target: "_blank", rel: "noreferrer" }, label));
    else nodes.append(element(code ? "code" : strong ? "strong" : "em", {}, code ?? strong ?? emphasis));
    end = match.index + whole.length;
  }
  nodes.append(text.slice(end));
  return nodes;
}

export function markdown(text) {
  const blocks = document.createDocumentFragment();
  let open = null; // the block that the next line may continue
  const begin = (tag, properties) => blocks.appendChild(element(tag, { dir: "auto", ...properties }));
  for (const line of text.split("\n")) {
    let match;
    if (FENCE.test(line)) {
      open = open?.localName === "pre" ? null : begin("pre");
    } else if (open?.localName === "pre") {
      open.append(open.firstChild ? `\n${line}` : line);
    } else if (!line.trim()) {
      open = null;
    } else if ((match = HEADING.exec(line))) {
      begin("h3").append(inline(match[1]));
      open = null;
    } else if ((match = ITEM.exec(line))) {
      const tag = match[1] ? "ol" : "ul";
      if (open?.localName !== tag) open = begin(tag, { start: match[1] });
      open.append(element("li", {}, inline(match[2])));
    } else {
      if (open?.localName === "p") open.append("\n");
      else open = begin("p");
      open.append(inline(line));
    }
  }
  return blocks;
}
