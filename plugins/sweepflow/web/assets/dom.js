// Building the page. Strings only ever become text nodes or attribute values, so nothing needs escaping.

/** `spec` is "tag.class.class". Attributes and children that are null or false are left out. */
export function h(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== null && value !== undefined && value !== false) set(element, name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** The attributes with which a click or a change reaches the handler of that name. */
export const does = (handler, value = null) => ({ "data-do": handler, "data-with": JSON.stringify(value) });

export function select(label, handler, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", { "aria-label": label, "data-set": handler }, options.map(option));
}

/** A message with what it has between backticks set as code. */
export const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, place) => (place % 2 ? h("code", null, part) : part));

/** A field whose handler hears every key. */
export const searchBox = (label, handler, value) =>
  h("input", { type: "search", value, placeholder: "find: words or axis=value", "aria-label": label, "data-type": handler });

/** Changes only what differs, so that a refresh keeps the focus, the scroll, a selection and what is open. */
export function draw(id, ...children) {
  morph(document.getElementById(id), h("div", null, children));
}

function morph(live, wanted) {
  const nodes = [...wanted.childNodes];
  const present = [...live.childNodes];
  for (const extra of present.slice(nodes.length)) extra.remove();
  nodes.forEach((node, place) => {
    const old = present[place];
    if (old?.nodeName === "DETAILS" && node.nodeName === "DETAILS") node.open = old.open;
    if (!old) live.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.nodeName !== node.nodeName || ["#text", "SELECT"].includes(old.nodeName)) old.replaceWith(node);
    else {
      for (const { name } of [...old.attributes]) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
      morph(old, node);
    }
  });
}

function set(element, name, value) {
  // The page's security policy forbids style attributes, and allows this.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}
