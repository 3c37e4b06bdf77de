// The selected call: its values, both stacks, and what people said of it.

import { t } from "../shared/context.js";
import { copy, h, iconButton, muted } from "../shared/dom.js";
import { badge, chip, label, moduleName, place } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { watch } from "../shared/state.js";
import { noteForm } from "./notes.js";
import { valuesTable } from "./values.js";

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
  source.addEventListener("actions", draw);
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
