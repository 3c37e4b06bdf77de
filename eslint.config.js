// Lints the scripts that tsc checks: those that begin with `// @ts-check`.

import { readFileSync, readdirSync } from "node:fs";
import js from "@eslint/js";
import globals from "globals";

const folder = "frontend/probeboard/web/static/js";
const files = readdirSync(folder, { recursive: true })
  .map((name) => `${folder}/${name}`)
  .filter((path) => path.endsWith(".js") && readFileSync(path, "utf8").startsWith("// @ts-check"));

export default [
  { ignores: [".venv", ".stacks", "benchmarks"] },
  { ...js.configs.recommended, files, languageOptions: { globals: globals.browser } },
];
