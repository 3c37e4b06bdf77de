// The selected call: its values, both stacks, and what people said of it.

import { t } from "../shared/context.js";
import { button, copy, h, iconButton, muted, toast } from "../shared/dom.js";
import { badge, chip, label, moduleName, place } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { watch } from "../shared/state.js";
import { valuesTable } from "./values.js";

const MARKS = ["confirmed", "expected", "ignore"];

/** `actions(detail)` gives further buttons. */
export function detailsPanel(source, actions) {
  const panel = new Panel("section.card.details.scrolling");
  Object.assign(panel.element, { tabIndex: 0, ariaLabel: t("Call details") });
  const draw = () =>
    panel.load(
      () => source.detail(),
      (detail) =>
        detail
          ? content(source, detail, actions)
          : empty(t("Select a call to see its values and its stack.")),
    );
  watch(["step", "rank", "node"], draw);
  source.addEventListener("pairs", draw);
  return panel.element;
}

function content(source, detail, actions) {
  const { node, target, golden, rows } = detail;
  const title = h("h2.name", moduleName(node));
  const partner = golden && target && golden.name !== target.name && muted(` ↔ ${golden.name}`);
  return [
    h(
      "header",
      title,
      source.isComparison &&
        [...new Set([node.status, node.alone ?? node.status])].map((code) => badge(code)),
      chip(label(node.phase)),
      h(".actions", actions?.(detail)),
    ),
    h(
      "p.spread.byline",
      h("span.subtitle", node.name, partner),
      !source.isComparison && h("span.muted.last", place(target ?? golden)),
    ),
    rows.length
      ? valuesTable(rows, source.isComparison)
      : h("p.hint", t("No values were recorded for this call.")),
    stacks(detail, source.isComparison),
    noteForm(source, target ?? golden),
  ];
}

function stacks({ target, golden }, isComparison) {
  const sides = [
    [isComparison ? t("Target stack") : t("Stack"), target],
    [t("Golden stack"), golden],
  ];
  return sides
    .filter(([, call]) => call?.stack.length)
    .map(([title, { stack }]) => {
      const [own, library] = [false, true].map((wanted) =>
        stack.filter((frame) => frame.library === wanted),
      );
      const text = stack
        .toReversed()
        .map(
          ({ file, line, function: name, code }) =>
            `  File "${file}", line ${line}, in ${name}\n    ${code}`,
        );
      return h(
        ".frames",
        h(
          ".spread",
          h("h3", title),
          iconButton("copy", t("Copy {name}", { name: title }), () => copy(text.join("\n"))),
        ),
        h("ol", own.map(frameItem)),
        library.length > 0 &&
          h(
            "details",
            h("summary", t("Library frames ({count})", { count: library.length })),
            h("ol", library.map(frameItem)),
          ),
      );
    });
}

function frameItem({ file, line, function: name, code }) {
  return h(
    "li",
    h("span", { title: file }, `${file.split(/[/\\]/).at(-1)}:${line}`, muted(` ${name}`)),
    h("code", { title: code }, code),
  );
}

function noteForm(source, call) {
  let { mark = null, text = "" } = source.noteOn(call) ?? {};
  const area = h("textarea", {
    value: text,
    rows: 2,
    placeholder: t("A note for whoever looks next"),
    "aria-label": t("Note"),
  });
  // A click on a mark also leaves the field. Sent together, the older save could land last.
  let saving = Promise.resolve();
  const send = async () => {
    await source.saveNote(call, mark, area.value);
    toast(t("Saved"));
  };
  const save = () => (saving = saving.then(send, send));
  const showMark = () => marks.forEach((element, n) => (element.ariaPressed = MARKS[n] === mark));
  const marks = MARKS.map((name) =>
    button(label(name), () => {
      mark = mark === name ? null : name;
      showMark();
      return save();
    }),
  );
  showMark();
  area.onchange = save; // on leaving the field, so that selecting another call loses nothing
  return h(
    ".note-form",
    h(
      ".spread",
      h("h3", t("Note")),
      h(".switch.last", { role: "group", "aria-label": t("Mark") }, marks),
    ),
    area,
  );
}
