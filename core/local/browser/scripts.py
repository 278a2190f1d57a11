"""The JavaScript that runs in pages.

Playwright's own snapshot shows passwords, flattens code and text areas, hides a field's type,
and gives the same reference to different elements on successive pages. This one does not.
"""

# Runs before a page's own scripts, to know whether it has work scheduled. A chain of timers
# stops counting after a few links, or a clock or an animation would never let a page settle.
WATCH = r"""
(() => {
  const pending = new Set(), later = setTimeout.bind(window);
  let depth = 0;
  const watch = (start, stop, kind) => {
    const begin = window[start], end = window[stop];
    window[start] = function (work, delay, ...rest) {
      if (typeof work !== "function") return begin.call(window, work, delay, ...rest);
      let level = depth + 1;
      const id = begin.call(window, function (...given) {
        pending.delete(kind + id);
        depth = level++;
        try { return work.apply(this, given); } finally { depth = 0; }
      }, delay, ...rest);
      if (level <= 3 && !(delay > 2500)) pending.add(kind + id);
      return id;
    };
    window[stop] = id => { pending.delete(kind + id); return end.call(window, id); };
  };
  watch("setTimeout", "clearTimeout", "timer");
  watch("setInterval", "clearInterval", "timer");
  watch("requestAnimationFrame", "cancelAnimationFrame", "frame");
  // A file that a script makes is saved without any request that could announce it.
  let saving = false;
  const notice = link => { saving ||= !!link?.hasAttribute?.("download"); };
  addEventListener("click", event => notice(event.target.closest?.("a")), true);
  for (const name of ["click", "dispatchEvent"]) {
    const original = HTMLAnchorElement.prototype[name];
    HTMLAnchorElement.prototype[name] = function (...given) {
      notice(this);
      return original.apply(this, given);
    };
  }
  window[Symbol.for("researchmesh.state")] = async () => {
    const lazy = document.querySelectorAll("iframe[loading=lazy]");
    for (const frame of lazy) frame.loading = "eager";
    let changed = lazy.length > 0;
    const observer = new MutationObserver(() => { changed = true; });
    observer.observe(document, { childList: true, characterData: true, subtree: true });
    await new Promise(done => later(done, 2));
    observer.disconnect();
    if (saving) { saving = false; return "saving"; }
    return changed || pending.size || document.readyState === "loading" ? "busy" : "idle";
  };
})()
"""

STATE = 'window[Symbol.for("researchmesh.state")]?.() ?? "idle"'
FIND = 'ref => window[Symbol.for("researchmesh.refs")]?.elements.get(ref)?.deref()'

# `job` is "text", "links" or "field". A frame appears in the text as NUL, its reference, NUL.
READ = r"""
({ job, roots, prefix, next, attribute }) => {
  const known = window[Symbol.for("researchmesh.refs")] ??= {
    prefix, next: 1, refs: new WeakMap(), elements: new Map(), passwords: new WeakSet(),
  };
  if (known.prefix === "e") known.next = Math.max(known.next, next);
  const ref = element => {
    if (!known.refs.has(element)) {
      known.refs.set(element, known.prefix + known.next++);
      known.elements.set(known.refs.get(element), new WeakRef(element));
    }
    return known.refs.get(element);
  };
  // A form's fields shadow its own properties, such as `id` and `childNodes`.
  const own = name => {
    const get = Object.getOwnPropertyDescriptor(Node.prototype, name).get;
    return node => get.call(node);
  };
  const childNodes = own("childNodes"), quote = text => JSON.stringify(String(text));
  const squeeze = text => (text ?? "").replace(/[\s\0]+/g, " ").trim();
  const FIELDS = /^(input|select|textarea)$/;
  const SILENT = /^(script|style|noscript|template|head|datalist|desc|defs|video|audio)$/;
  const ROLES = new RegExp("^(button|link|checkbox|radio|switch|tab|menuitem\\w*|option|" +
    "combobox|textbox|searchbox|slider|spinbutton|treeitem)$");
  const isShown = element => element.checkVisibility({ visibilityProperty: true });
  const isSecret = element => {
    if (element.type === "password") known.passwords.add(element);  // Even once revealed.
    return known.passwords.has(element) || /password/.test(element.autocomplete ?? "") ||
      getComputedStyle(element).webkitTextSecurity !== "none";
  };
  const children = element => {
    if (element.localName === "details" && !element.open)
      return element.querySelectorAll(":scope > summary");
    const slotted = element.localName === "slot" ? element.assignedNodes() : [];
    return slotted.length ? slotted : childNodes(element.shadowRoot ?? element);
  };
  const words = node => node.nodeType === 3 ? node.data
    : node.nodeType !== 1 || FIELDS.test(node.localName) || SILENT.test(node.localName) ? ""
    : node.getAttribute("alt") ?? [...children(node)].map(words).join("");
  const label = element => squeeze(
    (element.getAttribute("aria-labelledby") ?? "").split(" ")
      .map(id => element.getRootNode().getElementById?.(id)).filter(Boolean).map(words).join(" ")
    || element.getAttribute("aria-label") || [...element.labels ?? []].map(words).join(" "));
  const hint = element => squeeze(["placeholder", "alt", "title", "name", "id"]
    .map(name => element.getAttribute(name)).find(Boolean));
  const states = element => [
    element.checked && "checked", element.matches(":disabled") && "disabled",
    element.readOnly && "readonly", element.required && "required",
    element.multiple && "multiple",
    element.localName === "summary" && (element.parentNode.open ? "expanded" : "collapsed"),
    ...["checked", "selected", "expanded", "pressed", "disabled", "invalid"]
      .filter(name => element.getAttribute("aria-" + name) === "true"),
    element.matches(":user-invalid") && "invalid=" + quote(element.validationMessage),
  ];
  const control = (element, kind, name, ...details) => {
    const parts = [kind, name && quote(name), ...details, ...states(element)];
    return `[${parts.filter(Boolean).join(" ")}][ref=${ref(element)}]`;
  };
  const field = element => {
    const name = label(element) || hint(element), type = element.type;
    const list = (title, items) => `${title}=[${items.map(quote).join(", ")}]`;
    const labels = options => [...options].map(option => option.label);
    if (element.localName === "select")
      return control(element, "select", name, list("selected", labels(element.selectedOptions)),
        list("options", labels(element.options)));
    if (/^(submit|button|reset|image)$/.test(type))
      return control(element, "button", element.value || name || type);
    if (type === "file")
      return control(element, "file", name, list("files", [...element.files].map(f => f.name)));
    if (type === "checkbox" || type === "radio")
      return control(element, type, name, !label(element) && "value=" + quote(element.value));
    const secret = isSecret(element), value = element.value && secret ? "[hidden]" : element.value;
    return control(element, type === "text" ? "textbox" : type, name,
      value && "value=" + quote(value));
  };

  // Until the end, \x01 is a line break that merges with others, and \x02 a space that is kept.
  const tidy = text => text.replace(/ +/g, " ").replace(/ ?\x01[\x01 ]*/g, "\x01")
    .replace(/^[\x01 ]|[\x01 ]$/g, "");
  const oneLine = text => tidy(text).replace(/[\x01\n]/g, " ");
  const marker = item => {
    const list = item.parentElement;
    if (list?.localName !== "ol") return "- ";
    const step = list.reversed ? -1 : 1, previous = numbers.get(list);
    const first = list.reversed && !list.hasAttribute("start") ? list.children.length : list.start;
    numbers.set(list, item.hasAttribute("value") ? item.value : (previous ?? first - step) + step);
    return numbers.get(list) + ". ";
  };
  const numbers = new Map();
  const render = (element, inControl) => {
    const tag = element.localName;
    if (SILENT.test(tag)) return "";
    const style = getComputedStyle(element), visible = style.visibility === "visible";
    if (tag === "input" && element.type === "file") return ` ${field(element)} `;
    if (style.display === "none" || style.contentVisibility === "hidden") return "";
    const block = !/^(inline|contents|ruby|math|table-cell)/.test(style.display);
    const edge = block ? "\x01" : style.display.startsWith("inline-") ? " " : "";
    if (tag === "br") return "\x01";
    if (FIELDS.test(tag)) return visible ? `${edge} ${field(element)} ${edge}` : "";
    if (tag === "iframe" || tag === "frame") return visible ? `\x01\0${ref(element)}\0\x01` : "";
    if (tag === "img" && element.alt && inControl) return ` ${squeeze(element.alt)} `;
    const role = element.getAttribute("role") ?? "";
    const kind = !visible ? ""
      : element.isContentEditable && !element.parentElement?.isContentEditable ? "editable"
      : ROLES.test(role) ? role
      : tag === "a" && element.hasAttribute("href") ? "link"
      : tag === "button" || tag === "summary" ? "button"
      : tag === "label" && element.control ? (isShown(element.control) ? "" : "label")
      : !inControl && (style.cursor === "pointer" || element.hasAttribute("onclick"))
        && !/^(html|body|tr|td)$/.test(tag) ? "clickable" : "";
    let text = tag === "img" && element.alt && visible ? `![${squeeze(element.alt)}]` : "";
    const collapse = style.whiteSpaceCollapse;
    for (const child of children(element)) {
      if (child.nodeType === 1) text += render(child, inControl || !!kind);
      else if (visible && (child.nodeType === 3 || child.nodeType === 4)) {
        const data = child.data.replace(/[\0-\x02]/g, "\ufffd");
        text += collapse === "collapse" ? data.replace(/[ \t\r\n]+/g, " ")
          : collapse === "preserve-breaks" ? data : data.replaceAll(" ", "\x02");
      }
    }
    const inner = tidy(text), large = inner.includes("\x01") || inner.includes("][ref=");
    if (kind && (large || kind === "editable"))
      text = `${control(element, kind, label(element))} ${text}`;
    else if (kind === "link" && inner)
      text = `${text[0] === " " ? " " : ""}[${inner}][ref=${ref(element)}]` +
        (text.endsWith(" ") ? " " : "");
    else if (kind) {
      const name = label(element), now = element.getAttribute("aria-valuenow");
      text = control(element, kind, name || inner.replaceAll("\x02", " ") || hint(element),
        name && inner && inner !== name && quote(inner.replaceAll("\x02", " ")),
        now && "value=" + quote(now), tag === "label" && element.control.checked && "checked");
    }
    if (style.display === "table-cell") {
      const span = element.rowSpan > 1 ? ` (spans ${element.rowSpan} rows)` : "";
      // A cell that holds a table or a long text lays out the page rather than data.
      if (inner.includes("\0") || inner.includes("\x01| ") || (large && inner.length > 500))
        return `\x01${text}\x01`;
      return ` ${oneLine(text).replaceAll("|", "\\|")}${span} ${"|".repeat(element.colSpan || 1)}`;
    }
    if (!inner && !kind) return edge || text;
    if (style.display === "table-row") {
      const clickable = style.cursor === "pointer" || element.hasAttribute("onclick");
      text = `|${text}${clickable && !kind ? ` [ref=${ref(element)}]` : ""}`;
    } else if (/^h[1-6]$/.test(tag)) text = `${"#".repeat(tag[1])} ${tidy(text)}`;
    else if (tag === "li") text = marker(element) + tidy(text);
    else if (tag === "pre") text = "```\x01" + text.replace(/\n$/, "") + "\x01```";
    else if (tag === "sup") text = `^${text}`;
    else if (style.textDecorationLine.includes("line-through")) text = `~~${text}~~`;
    else if (tag === "dialog" || role.endsWith("dialog")) text = `[dialog]\x01${text}\x01[/dialog]`;
    return edge + text + edge;
  };
  const links = (node, found) => {
    for (const element of node.querySelectorAll("*")) {
      if (element.matches("a[href], area[href]")) {
        const href = element.getAttribute("href");
        const name = squeeze(words(element)) || label(element) || hint(element);
        const url = typeof element.href === "string" ? element.href : href;
        found.push([name, url, isShown(element) ? `[ref=${ref(element)}]` : " (hidden)"]);
      } else if (element.matches("iframe, frame") && isShown(element)) found.push(ref(element));
      if (element.shadowRoot) links(element.shadowRoot, found);
    }
    return found;
  };
  const text = element => {
    if (attribute) {
      const secret = attribute.toLowerCase() === "value" && isSecret(element);
      return secret ? "[hidden]" : element.getAttribute(attribute)?.replaceAll("\0", "")
        ?? `(no ${attribute})`;
    }
    if (FIELDS.test(element.localName)) return field(element);
    const shown = tidy(render(element, false)).replaceAll("\x01", "\n").replaceAll("\x02", " ");
    if (!roots) return shown;
    if (element.matches("td, th")) return shown.replace(/ ?\|+$/, "").replaceAll("\\|", "|");
    return shown || (isShown(element) ? "" : `(hidden) ${element.textContent.trim()}`);
  };
  const found = job === "links" ? links(document, [])
    : (roots ?? [document.documentElement].filter(Boolean)).map(job === "field"
      ? element => FIELDS.test(element.localName) ? field(element)
        : control(element, element.localName, squeeze(words(element)).slice(0, 80))
      : text);
  const size = found.reduce((sum, item) => sum + item.length, 0);
  return { found: size > 2e7 ? null : found, next: known.next, prefix: known.prefix };
}
"""

# A label stands for its field.
FIELD = "element => element.localName === 'label' && element.control || element"
KIND = """element => element.localName === "select" ? "select"
  : /^(checkbox|radio|switch)$/.test(element.getAttribute("role")) ? "checkbox" : element.type"""
OPTIONS = "select => [...select.options].map(o => [o.label, o.value, o.matches(':disabled')])"
VALUE = "element => element.isContentEditable ? element.innerText : element.value"
ACCEPTS = "(field, value) => !value || !!Object.assign(field.cloneNode(), { value }).value"
SCROLL = """async element => {
  const scrolls = box => box.scrollHeight > box.clientHeight;
  element.scrollIntoView({ block: "end", behavior: "instant" });
  for (const box of [element, ...element.querySelectorAll("*")].filter(scrolls))
    box.scrollTo({ top: box.scrollHeight, behavior: "instant" });
  for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
}"""
