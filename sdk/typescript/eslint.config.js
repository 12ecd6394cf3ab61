// ESLint runs at the top of the repository, so that it also reaches the example.
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  {
    files: ["**/*.{ts,mts}"],
    extends: [js.configs.recommended, typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { project: "tsconfig.json", tsconfigRootDir: import.meta.dirname } },
    rules: {
      curly: "error",
      eqeqeq: "error",
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-floating-promises": [
        "error",
        { allowForKnownSafeCalls: [{ from: "package", package: "node:test", name: "test" }] },
      ],
    },
  },
  {
    // This code runs in browsers.
    files: ["**/src/{browser,shared}/*.ts"],
    rules: {
      "no-restricted-globals": ["error", "Buffer", "process"],
      "no-restricted-imports": ["error", { patterns: [{ regex: "^(?!\\./|\\.\\./shared/|@noble/hashes/)" }] }],
    },
  },
);
