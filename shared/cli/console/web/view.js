// The whole screen is described afresh after every change, and `redraw` makes the document match it.

class Tag {}

let screen, frame;

/** The open page's readings, actions and filters, by name. They are dropped when a page opens. */
export const kept = new Map();
export const keep = (name, make = () => new Map()) => kept.get(name) ?? kept.set(name, make()).get(name);

/** Describes an element. A child that `h` did not make is text, whatever its shape. */
export const h = (tag, properties, ...children) => Object.assign(new Tag(), { tag, properties, children: new Map(placed(children)) });

/** A child keeps its element while it has the same place or `key`, and the same kind. An absent child still takes a place. */
function placed(children, path = "") {
  return children.flatMap((child, index) => {
    if (Array.isArray(child)) return placed(child, `${path}${index}.`);
    if (!child || child === true) return [];
    const each = child instanceof Tag ? child : h(null, { data: String(child) });
    return [[`${path}${each.properties.key ?? index} ${each.tag} ${Object.keys(each.properties)}`, each]];
  });
}

function patch(node, { properties, children }) {
  for (const [name, value] of Object.entries(properties)) if (node[name] !== value) node[name] = value;
  for (const child of [...node.childNodes]) if (!children.has(child.place)) child.remove();
  const existing = new Map([...node.childNodes].map((child) => [child.place, child]));
  let next = node.firstChild;
  for (const [place, wanted] of children) {
    const child = existing.get(place) ?? Object.assign(wanted.tag ? document.createElement(wanted.tag) : new Text(), wanted.properties, { place });
    if (child.drawn !== wanted) patch(child, (child.drawn = wanted));
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

/** If the control that had the focus has gone or is locked, the focus stays as near as it can. */
export function redraw() {
  cancelAnimationFrame(frame);
  const around = [];
  for (let each = document.activeElement; each; each = each.parentElement) around.push(each);
  patch(document.body, screen());
  const left = around.find((each) => each.isConnected && !each.closest("[inert]"));
  if (left !== around[0]) Object.assign(left, { tabIndex: -1 }).focus({ preventScroll: true });
}

/** A hidden tab is given no frames, so it neither draws nor polls. */
export function redrawSoon() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(redraw);
}

export const mount = (draw) => (screen = draw);
