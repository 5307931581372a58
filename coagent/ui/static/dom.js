// Describes elements, and brings the page in line with a description by changing only what differs,
// so that focus, selection and scrolling outlive an update. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/** `h("a.card", {href, key, onclick}, ...children)`. Null and false children are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, class: extra, ...rest } = attributes ?? {};
  return {
    tag,
    identity: JSON.stringify([selector, key]),
    attributes: { ...rest, class: [...classes, extra].filter(Boolean).join(" ") || null },
    children: children.flat(Infinity).filter((child) => child != null && child !== false && child !== "")
      .map((child) => (child.tag ? child : { identity: "text", text: String(child) })),
  };
}

export function patch(parent, children) {
  const spare = Map.groupBy(parent.childNodes, (node) => described.get(node).identity);
  const nodes = children.map((child) => spare.get(child.identity)?.shift() ?? create(parent, child));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  nodes.forEach((node, place) => {
    // Moving an element takes its focus away, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, children[place]);
  });
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const isDrawing = tag === "svg" || (parent.namespaceURI === SVG && parent.tagName !== "foreignObject");
  return isDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, description) {
  const before = described.get(node);
  described.set(node, description);
  if (!description.tag) {
    if (before?.text !== description.text) node.textContent = description.text;
    return;
  }
  patch(node, description.children);
  for (const name of Object.keys({ ...before?.attributes, ...description.attributes })) {
    const value = description.attributes[name];
    if (name === "value") {
      if (!before || node.value !== value) node.value = value;
    } else if (name.startsWith("on")) node[name] = value;
    else if (value == null || value === false) node.removeAttribute(name);
    else if (value !== before?.attributes[name]) node.setAttribute(name, value === true ? "" : value);
  }
}
